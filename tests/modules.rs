//! The crate's modules depend on each other one way only, and the RAM tier keeps its lock and its proofs to itself.
#![cfg(unix)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::Visit;
use syn::{Item, UseTree};

type ModulePath = Vec<String>;
type Graph = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

fn source_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let is_test = path.file_stem().is_some_and(|name| name == "tests");
        if path.is_dir() && !is_test {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") && !is_test {
            files.push(path);
        }
    }
    files
}

/// `src/os` has a file for each system behind one module's name.
fn declared_name(file_stem: &str) -> &str {
    match file_stem {
        "unix" | "windows" => "system",
        "unix_memory" | "windows_memory" => "memory",
        _ => file_stem,
    }
}

fn module_of(file: &Path, root: &Path) -> ModulePath {
    let path = file.strip_prefix(root).unwrap().with_extension("");
    let names = path.iter().map(|name| declared_name(name.to_str().unwrap()).to_owned());
    names.filter(|name| !["mod", "lib", "main"].contains(&name.as_str())).collect()
}

/// Every path that a file's own code names, its tests apart.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn add_tree(&mut self, mut prefix: Vec<String>, tree: &UseTree) {
        match tree {
            UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                self.add_tree(prefix, &path.tree);
            }
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                prefix.push(ident.to_string());
                self.0.push(prefix);
            }
            UseTree::Glob(_) => self.0.push(prefix),
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_tree(prefix.clone(), tree);
                }
            }
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if module.ident == "tests" => {}
            Item::Use(item) => self.add_tree(Vec::new(), &item.tree),
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

fn paths_in(file: &Path) -> Vec<Vec<String>> {
    let mut paths = Paths::default();
    paths.visit_file(&syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap());
    paths.0
}

/// From the crate's root. A path that is another crate's comes out as one that names no module of ours.
fn absolute(path: &[String], from: &ModulePath) -> Vec<String> {
    let mut whole = from.clone();
    for name in path {
        match name.as_str() {
            "crate" => whole.clear(),
            "super" => _ = whole.pop(),
            "self" => {}
            _ => whole.push(name.clone()),
        }
    }
    whole
}

/// For each module, those that it names. A name that the root re-exports stands for the module that it came from.
fn dependencies(root: &Path, files: &[PathBuf], root_file: &str) -> Graph {
    let modules: BTreeSet<ModulePath> = files.iter().map(|file| module_of(file, root)).collect();
    let module_in =
        |path: &[String]| (0..=path.len()).rev().map(|end| path[..end].to_vec()).find(|start| modules.contains(start));
    let root_paths = paths_in(&root.join(root_file));
    let mut graph = Graph::new();
    for file in files {
        let from = module_of(file, root);
        for path in paths_in(file) {
            let mut whole = absolute(&path, &from);
            if module_in(&whole) == Some(Vec::new()) {
                let re_export = root_paths.iter().find(|other| other.len() > 1 && other.last() == whole.first());
                whole = re_export.cloned().unwrap_or_default();
            }
            graph.entry(from.clone()).or_default().extend(module_in(&whole).filter(|to| *to != from));
        }
    }
    graph
}

/// `tier` is only a folder, so its modules rank with those of the top level.
fn ranked(module: &ModulePath) -> ModulePath {
    match &module[..] {
        [tier, name, rest @ ..] if tier == "tier" => [&[format!("tier/{name}")], rest].concat(),
        _ => module.clone(),
    }
}

/// Between each two siblings, for what is inside them too; and between a module and its own children.
fn between_siblings(graph: &Graph) -> Graph {
    let mut siblings = Graph::new();
    for (from, targets) in graph {
        for to in targets {
            let from = ranked(from);
            let to = ranked(to);
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let cut = |module: &ModulePath| module[..module.len().min(shared + 1)].to_vec();
            // The root's constants are everyone's.
            if !to.is_empty() {
                siblings.entry(cut(&from)).or_default().insert(cut(&to));
            }
        }
    }
    siblings
}

/// What is left once every module that depends on nothing that is left has been taken away.
fn cycles(mut graph: Graph) -> Graph {
    loop {
        let left: BTreeSet<ModulePath> = graph.keys().cloned().collect();
        for targets in graph.values_mut() {
            targets.retain(|to| left.contains(to));
        }
        graph.retain(|_, targets| !targets.is_empty());
        if graph.len() == left.len() {
            return graph;
        }
    }
}

#[test]
fn the_library_has_no_module_cycles() {
    let root = Path::new("src");
    let files: Vec<_> = source_files(root).into_iter().filter(|file| !file.starts_with("src/cli")).collect();
    let mut graph = between_siblings(&dependencies(root, &files, "lib.rs"));
    assert_eq!(cycles(graph.clone()), Graph::new());

    let module = |name: &str| vec![name.to_owned()];
    assert!(graph[&module("arena")].contains(&module("tier/ram")), "the graph has lost its edges");
    assert!(graph[&module("arena")].contains(&module("tier/device")), "the device tier must lie below the arena");
    graph.entry(module("tier/ram")).or_default().insert(module("arena"));
    assert_ne!(cycles(graph), Graph::new());
}

#[test]
fn the_command_has_no_module_cycles() {
    let root = Path::new("src/cli");
    let graph = between_siblings(&dependencies(root, &source_files(root), "main.rs"));
    assert!(graph.len() > 10, "the graph has lost its edges");
    assert_eq!(cycles(graph), Graph::new());
}

/// The compiler keeps the rest of the crate out of private modules, so it is enough that nothing opens them.
#[test]
fn the_ram_tier_offers_neither_its_lock_nor_its_memory() {
    let text = std::fs::read_to_string("src/tier/ram/mod.rs").unwrap();
    for item in syn::parse_file(&text).unwrap().items {
        if let Item::Mod(module) = item {
            assert!(matches!(module.vis, syn::Visibility::Inherited), "{} is not private", module.ident);
        }
    }
    let offered: Vec<String> = paths_in(Path::new("src/tier/ram/mod.rs")).concat();
    for private in ["monitor", "memory", "Schedule", "ReadJob"] {
        assert!(!offered.iter().any(|name| name == private), "{private} is offered");
    }
}
