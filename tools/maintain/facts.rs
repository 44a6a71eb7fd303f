//! What `ci/package` knows about a build, and the receipts that are made of it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::llama_build::{pin, sources};
use crate::release::receipts::{BUILD_TYPE, Gate, Outcome, PREDICATE_TYPE, STATEMENT_TYPE, Statement, Subject};

pub(crate) const GATE_NAMES: [&str; 13] = [
    "imports",
    "backends",
    "cuda-fallback",
    "baseline-isa",
    "help",
    "abi",
    "licences",
    "ui",
    "variants",
    "tokens",
    "plugin",
    "worker",
    "vulkan",
];

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Component {
    name: String,
    version: String,
    licence: String,
    purl: String,
}

impl Component {
    fn in_sbom(&self) -> Value {
        json!({
            "type": "library",
            "name": self.name,
            "version": self.version,
            "purl": self.purl,
            "licenses": [{"license": {"name": self.licence}}],
        })
    }
}

/// A file that was built elsewhere.
#[derive(Deserialize)]
struct Prebuilt {
    sha256: String,
    #[serde(flatten)]
    origin: BTreeMap<String, Value>,
}

/// What only the build can tell. The pin and the patches are this command's own, as it made the source tree.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Facts {
    target: String,
    builder: String,
    commit: String,
    clean: bool,
    toolchains: BTreeMap<String, String>,
    cmake: BTreeMap<String, String>,
    components: Vec<Component>,
    #[serde(default)]
    prebuilt: BTreeMap<String, Prebuilt>,
    cpu_dispatch: Option<Value>,
    pub gates: BTreeMap<String, Gate>,
}

impl Facts {
    pub(crate) fn gate_record(&self) -> BTreeMap<&str, Gate> {
        GATE_NAMES.into_iter().map(|name| (name, self.gates.get(name).cloned().unwrap_or_default())).collect()
    }

    pub(crate) fn dispatch_record(&self) -> Value {
        self.cpu_dispatch.clone().unwrap_or_else(|| json!({"result": Outcome::NotRun}))
    }

    pub(crate) fn sbom(&self) -> Value {
        json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": {"component": {"type": "application", "name": "expert-arena", "version": env!("CARGO_PKG_VERSION")}},
            "components": self.components.iter().map(Component::in_sbom).collect::<Vec<_>>(),
        })
    }

    pub(crate) fn statement(&self, hashes: BTreeMap<String, String>) -> serde_json::Result<Statement> {
        let pin: Value = serde_json::from_str(pin::TEXT)?;
        let mut dependencies = vec![
            json!({"name": "expert-arena", "digest": {"gitCommit": self.commit}, "annotations": {"clean": self.clean}}),
            json!({
                "name": pin["name"],
                "uri": pin["repository"],
                "digest": {"gitCommit": pin["commit"]},
                "annotations": {"obtainedFrom": pin["obtained_from"]},
            }),
        ];
        for (name, bytes) in sources::under("patches/") {
            dependencies.push(json!({"name": format!("patches/{name}"), "digest": {"sha256": sha256(bytes)}}));
        }
        for (name, Prebuilt { sha256, origin }) in &self.prebuilt {
            dependencies.push(json!({"name": name, "digest": {"sha256": sha256}, "annotations": origin}));
        }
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
