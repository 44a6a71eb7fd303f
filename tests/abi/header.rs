//! Checks the two hand-written headers against the Rust side: the same functions, parameters, fields and numbers.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::path::PathBuf;

use quote::ToTokens;
use syn::{Fields, FnArg, ForeignItem, Item, Signature};

type Shapes = BTreeMap<String, Vec<String>>;

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string().replace(' ', "")
}

/// A type as the calling convention sees it.
fn class(kind: &str) -> String {
    let kind = kind.trim_start_matches("::std::os::raw::");
    let starts = ["*", "&", "Object", "Option<&", "In<", "Out<", "Handle<", "unsafeextern", "Option<unsafeextern"];
    let is_pointer = starts.iter().any(|start| kind.starts_with(start));
    match kind {
        "expert_arena_status" | "c_int" => "i32".into(),
        "SlotId" => "u32".into(),
        _ if is_pointer || kind.ends_with("Handle") || kind.ends_with("_fn") || kind.ends_with("Fn") => {
            "pointer".into()
        }
        _ => snake_case(kind.trim_start_matches("expert_engine_")),
    }
}

fn snake_case(name: &str) -> String {
    let words = name.chars().map(|letter| if letter.is_uppercase() { format!("_{letter}") } else { letter.into() });
    words.collect::<String>().to_lowercase().trim_start_matches('_').to_owned()
}

fn signature(function: &Signature) -> (String, Vec<String>) {
    let parameter = |argument: &FnArg| match argument {
        FnArg::Typed(typed) => format!("{}: {}", text(&typed.pat), class(&text(&typed.ty))),
        FnArg::Receiver(_) => unreachable!(),
    };
    let result = class(text(&function.output).trim_start_matches("->"));
    (function.ident.to_string(), function.inputs.iter().map(parameter).chain([result]).collect())
}

fn fields(fields: &Fields) -> Vec<String> {
    fields.iter().map(|field| format!("{}: {}", text(&field.ident), class(&text(&field.ty)))).collect()
}

/// `CModelSpec` is `expert_arena_model_spec`.
fn c_name(name: &str) -> String {
    format!("expert_arena_{}", snake_case(&name[1..]))
}

fn declarations(path: &str, names: &str) -> Vec<Item> {
    let bindings = bindgen::builder().header(path).clang_arg("-Iinclude").allowlist_item(names).layout_tests(false);
    syn::parse_file(&bindings.generate().unwrap().to_string()).unwrap().items
}

fn header() -> Vec<Item> {
    declarations("include/expert_arena.h", "(expert_arena|EXPERT_ARENA).*")
}

fn engine_header() -> Vec<Item> {
    declarations("src/host/engine.h", "expert_engine.*")
}

/// `places` are files, or folders whose own files count.
fn items_in(places: &[&str]) -> Vec<Item> {
    let mut files: Vec<PathBuf> = Vec::new();
    for place in places {
        match std::fs::read_dir(place) {
            Ok(entries) => files.extend(entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file())),
            Err(_) => files.push(place.into()),
        }
    }
    files.iter().flat_map(|path| syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap().items).collect()
}

fn rust_side() -> Vec<Item> {
    items_in(&["src/ffi", "src/tier/ram/lease.rs"])
}

fn assert_same_functions(header: Vec<Item>, rust: Vec<Item>) {
    let foreign =
        header.into_iter().flat_map(|item| if let Item::ForeignMod(block) = item { block.items } else { vec![] });
    let declared: Shapes = foreign
        .filter_map(|item| if let ForeignItem::Fn(function) = item { Some(signature(&function.sig)) } else { None })
        .collect();
    let functions =
        rust.into_iter().filter_map(|item| if let Item::Fn(function) = item { Some(function.sig) } else { None });
    let defined: Shapes =
        functions.filter(|function| function.abi.is_some()).map(|function| signature(&function)).collect();
    assert!(declared.len() > 20);
    assert_same(&declared, &defined);
}

fn assert_same(declared: &Shapes, defined: &Shapes) {
    assert_eq!(Vec::from_iter(declared.keys()), Vec::from_iter(defined.keys()));
    for (name, shape) in declared {
        assert_eq!(shape, &defined[name], "{name}");
    }
}

/// Opaque ones are left out.
fn declared_structs(header: Vec<Item>) -> Shapes {
    let structs = header.into_iter().filter_map(|item| if let Item::Struct(item) = item { Some(item) } else { None });
    structs.map(|item| (item.ident.to_string(), fields(&item.fields))).filter(|(_, fields)| fields.len() > 1).collect()
}

#[test]
fn functions_agree() {
    assert_same_functions(header(), rust_side());
}

#[test]
fn the_engines_functions_agree() {
    assert_same_functions(engine_header(), items_in(&["src/ffi/engine"]));
}

#[test]
fn the_engines_structs_agree() {
    let mut declared = declared_structs(engine_header());
    declared.retain(|name, _| name.starts_with("expert_engine"));
    let mut defined = Shapes::new();
    for item in items_in(&["src/ffi/engine", "src/engine/policy", "src/patched/ops", "src/workers"]) {
        if let Item::Struct(item) = item
            && item.attrs.iter().any(|attribute| text(attribute) == "#[repr(C)]")
        {
            defined.insert(format!("expert_engine_{}", snake_case(&item.ident.to_string())), fields(&item.fields));
        }
    }
    assert_same(&declared, &defined);
}

#[test]
fn structs_agree() {
    let declared = declared_structs(header());
    let mut defined = Shapes::new();
    for item in rust_side() {
        match item {
            Item::Struct(item) if item.ident == "ExpertLease" => {
                defined.insert("expert_arena_lease".into(), fields(&item.fields))
            }
            Item::Macro(item) if item.mac.path.is_ident("size_tagged") => {
                let tokens: Vec<_> = item.mac.tokens.into_iter().collect();
                let named = Fields::Named(syn::parse2(tokens[3].to_token_stream()).unwrap());
                defined.insert(c_name(&tokens[0].to_string()), [vec!["size: u32".to_owned()], fields(&named)].concat())
            }
            _ => None,
        };
    }
    assert_same(&declared, &defined);
}

#[test]
fn numbers_agree() {
    use expert_arena::*;
    let constants = |items: Vec<Item>| -> BTreeMap<String, u64> {
        let constants =
            items.into_iter().filter_map(|item| if let Item::Const(item) = item { Some(item) } else { None });
        constants
            .filter_map(|item| {
                Some((item.ident.to_string().replace("EXPERT_ARENA_", ""), text(&item.expr).parse().ok()?))
            })
            .collect()
    };
    let mut defined = constants(rust_side());
    #[rustfmt::skip]
    defined.extend([
        ("OK", 0), ("INVALID_ARGUMENT", Code::InvalidArgument as u64), ("LIMIT", Code::Limit as u64),
        ("BUDGET_TOO_SMALL", Code::BudgetTooSmall as u64), ("OUT_OF_MEMORY", Code::OutOfMemory as u64), ("IO", Code::Io as u64),
        ("SOURCE_CHANGED", Code::SourceChanged as u64), ("STALLED", Code::Stalled as u64), ("STALE", Code::Stale as u64),
        ("BUSY", Code::Busy as u64), ("PANIC", Code::Panic as u64), ("ABI_MISMATCH", Code::AbiMismatch as u64),
        ("DEVICE", Code::Device as u64), ("MAX_FILES", MAX_FILES as u64), ("MAX_LAYERS", MAX_LAYERS as u64), ("MAX_EXPERTS", MAX_EXPERTS as u64),
        ("MAX_EXPERTS_PER_LAYER", MAX_EXPERTS_PER_LAYER.into()), ("MAX_PARTS", MAX_PARTS as u64),
        ("MAX_PART_BYTES", MAX_PART_BYTES), ("MAX_BATCH_IDS", MAX_BATCH_IDS as u64),
        ("MAX_SSD_DIRECTORIES", expert_arena::MAX_SSD_DIRECTORIES as u64),
        ("LOG_INFO", Level::Info as u64), ("LOG_WARNING", Level::Warning as u64),
        ("SELECT_LOGIT", Selection::Logit as u64), ("SELECT_SIGMOID", Selection::Sigmoid as u64),
        ("SELECT_SQRT_SOFTPLUS", Selection::SqrtSoftplus as u64),
    ].map(|(name, number)| (name.to_owned(), number)));
    defined.extend(PolicyKind::ALL.iter().map(|&policy| (format!("POLICY_{policy}").to_uppercase(), policy as u64)));
    for (name, number) in constants(header()) {
        assert_eq!(defined.get(&name), Some(&number), "EXPERT_ARENA_{name}");
    }
}
