//! Programs written against the released header still build, link and run.
#![cfg(unix)]

#[path = "../support/c_compiler.rs"]
mod c_compiler;

use std::collections::BTreeMap;
use std::path::Path;

use quote::ToTokens;
use syn::{FnArg, ForeignItem, Item, Signature};

const RELEASED: &str = "tests/abi/released";
const CURRENT: &str = "include";

/// What a header declares, by name.
#[derive(Default)]
struct Header {
    functions: BTreeMap<String, String>,
    typedefs: BTreeMap<String, String>,
    constants: BTreeMap<String, String>,
    structs: BTreeMap<String, Vec<String>>,
}

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string()
}

/// The types alone, as a parameter's name is no part of the ABI.
fn types_of(signature: &Signature) -> String {
    let mut parameters = Vec::new();
    for input in &signature.inputs {
        if let FnArg::Typed(parameter) = input {
            parameters.push(text(&parameter.ty));
        }
    }
    format!("({}) {}", parameters.join(", "), text(&signature.output))
}

impl Header {
    fn read(folder: &str) -> Self {
        let bindings = bindgen::builder()
            .header(format!("{folder}/expert_arena.h"))
            .allowlist_item("(expert_arena|EXPERT_ARENA).*")
            .layout_tests(false)
            .generate()
            .unwrap();
        let mut header = Self::default();
        for item in syn::parse_file(&bindings.to_string()).unwrap().items {
            header.add(item);
        }
        header
    }

    fn add(&mut self, item: Item) {
        match item {
            Item::ForeignMod(block) => {
                for declared in block.items {
                    if let ForeignItem::Fn(function) = declared {
                        self.functions.insert(function.sig.ident.to_string(), types_of(&function.sig));
                    }
                }
            }
            Item::Type(typedef) => {
                self.typedefs.insert(typedef.ident.to_string(), text(&typedef.ty));
            }
            Item::Const(constant) => {
                self.constants.insert(constant.ident.to_string(), text(&constant.expr));
            }
            Item::Struct(record) => {
                let fields = record.fields.iter().map(|field| format!("{}: {}", text(&field.ident), text(&field.ty)));
                self.structs.insert(record.ident.to_string(), fields.collect());
            }
            _ => {}
        }
    }
}

fn assert_kept(released: &BTreeMap<String, String>, current: &BTreeMap<String, String>) {
    assert!(!released.is_empty());
    for (name, declaration) in released {
        assert_eq!(current.get(name), Some(declaration), "{name}");
    }
}

#[test]
fn the_released_example_runs() {
    let scratch = tempfile::tempdir().unwrap();
    let released = Path::new(RELEASED);
    let mut example = c_compiler::build(&released.join("example.c"), released, &scratch.path().join("example"));

    let output = example.arg(scratch.path().join("model.bin")).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(printed.starts_with("2400 parts checked\nL2 hit rate "), "{printed}");
}

#[test]
fn every_released_function_is_exported() {
    let mut program = String::from("#include \"expert_arena.h\"\nvoid (*volatile function)(void);\nint main(void) {\n");
    for name in Header::read(RELEASED).functions.keys() {
        program += &format!("    function = (void (*)(void)){name};\n");
    }
    program += "    return expert_arena_check_abi(EXPERT_ARENA_ABI_VERSION);\n}\n";

    let scratch = tempfile::tempdir().unwrap();
    let source = scratch.path().join("exports.c");
    std::fs::write(&source, program).unwrap();
    let mut exports = c_compiler::build(&source, Path::new(RELEASED), &scratch.path().join("exports"));
    assert!(exports.status().unwrap().success());
}

#[test]
fn functions_and_callbacks_keep_their_types() {
    let released = Header::read(RELEASED);
    let current = Header::read(CURRENT);
    assert_kept(&released.functions, &current.functions);
    assert_kept(&released.typedefs, &current.typedefs);
}

#[test]
fn constants_keep_their_values() {
    let mut released = Header::read(RELEASED).constants;
    // The version rises with each addition. The programs above show that the released one is still accepted.
    released.remove("EXPERT_ARENA_ABI_VERSION").unwrap();
    assert_kept(&released, &Header::read(CURRENT).constants);
}

#[test]
fn structs_grow_only_at_the_end_and_only_if_they_state_their_size() {
    let released = Header::read(RELEASED).structs;
    let current = Header::read(CURRENT).structs;
    assert!(!released.is_empty());
    for (name, fields) in &released {
        if fields[0] == "size: u32" {
            assert!(current[name].starts_with(fields), "{name} was {fields:?}, and is {:?}", current[name]);
        } else {
            assert_eq!(&current[name], fields, "{name}");
        }
    }
}
