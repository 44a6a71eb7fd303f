//! What lies under `provenance/`: an in-toto statement with a SLSA predicate, and the files that it vouches for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::llama_build;

pub const STATEMENT: &str = "provenance/statement.intoto.json";
/// The statement cannot hold its own hash.
pub const STATEMENT_HASH: &str = "provenance/statement.sha256";
pub const GATES: &str = "provenance/gates.json";
pub const DISPATCH: &str = "provenance/cpu-dispatch.json";
pub const SBOM: &str = "provenance/sbom.cdx.json";

pub const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
pub const PREDICATE_TYPE: &str = "https://slsa.dev/provenance/v1";
/// It ends in the receipts' format version.
pub const BUILD_TYPE: &str = "urn:expert-arena:package:v1";

pub const GATE_NAMES: [&str; 10] =
    ["imports", "backends", "cuda-fallback", "baseline-isa", "help", "abi", "licences", "ui", "variants", "tokens"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    #[default]
    NotRun,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gate {
    pub result: Outcome,
    pub detail: String,
}

#[derive(Serialize, Deserialize)]
pub struct Subject {
    pub name: String,
    pub digest: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    pub kind: String,
    pub subject: Vec<Subject>,
    pub predicate_type: String,
    pub predicate: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Component {
    name: String,
    version: String,
    licence: String,
    purl: String,
}

/// What only the build can tell. The pin and the patches are this command's own, as it made the source tree.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Facts {
    target: String,
    builder: String,
    commit: String,
    clean: bool,
    toolchains: BTreeMap<String, String>,
    cmake: BTreeMap<String, String>,
    components: Vec<Component>,
    cpu_dispatch: Option<Value>,
    pub gates: BTreeMap<String, Gate>,
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Facts {
    pub fn gate_record(&self) -> BTreeMap<&str, Gate> {
        GATE_NAMES.into_iter().map(|name| (name, self.gates.get(name).cloned().unwrap_or_default())).collect()
    }

    pub fn dispatch_record(&self) -> Value {
        self.cpu_dispatch.clone().unwrap_or_else(|| json!({"result": Outcome::NotRun}))
    }

    pub fn sbom(&self) -> Value {
        let component = |Component { name, version, licence, purl }: &Component| json!({"type": "library", "name": name, "version": version, "purl": purl, "licenses": [{"license": {"name": licence}}]});
        json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": {"component": {"type": "application", "name": "expert-arena", "version": env!("CARGO_PKG_VERSION")}},
            "components": self.components.iter().map(component).collect::<Vec<_>>(),
        })
    }

    pub fn statement(&self, hashes: BTreeMap<String, String>) -> serde_json::Result<Statement> {
        let pin: Value = serde_json::from_str(llama_build::pin::TEXT)?;
        let mut dependencies = vec![
            json!({"name": "expert-arena", "digest": {"gitCommit": self.commit}, "annotations": {"clean": self.clean}}),
            json!({
                "name": pin["name"],
                "uri": pin["repository"],
                "digest": {"gitCommit": pin["commit"]},
                "annotations": {"obtainedFrom": pin["obtained_from"]},
            }),
        ];
        let patch = |(name, bytes)| json!({"name": format!("patches/{name}"), "digest": {"sha256": sha256(bytes)}});
        dependencies.extend(llama_build::sources_under("patches/").map(patch));
        let subject = |(name, hash)| Subject { name, digest: [("sha256".to_owned(), hash)].into() };
        Ok(Statement {
            kind: STATEMENT_TYPE.to_owned(),
            subject: hashes.into_iter().map(subject).collect(),
            predicate_type: PREDICATE_TYPE.to_owned(),
            predicate: json!({
                "buildDefinition": {
                    "buildType": BUILD_TYPE,
                    "externalParameters": {"target": self.target},
                    "internalParameters": {"buildId": expert_arena::BUILD_ID, "toolchains": self.toolchains, "cmake": self.cmake},
                    "resolvedDependencies": dependencies,
                },
                "runDetails": {"builder": {"id": self.builder}},
            }),
        })
    }
}
