//! What lies under `provenance/`: an in-toto statement with a SLSA predicate, and the files that it vouches for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const STATEMENT: &str = "provenance/statement.intoto.json";
/// The statement cannot hold its own hash.
pub(crate) const STATEMENT_HASH: &str = "provenance/statement.sha256";
pub(crate) const GATES: &str = "provenance/gates.json";
pub(crate) const DISPATCH: &str = "provenance/cpu-dispatch.json";
pub(crate) const SBOM: &str = "provenance/sbom.cdx.json";

pub(crate) const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
pub(crate) const PREDICATE_TYPE: &str = "https://slsa.dev/provenance/v1";
/// It ends in the receipts' format version.
pub(crate) const BUILD_TYPE: &str = "urn:expert-arena:package:v1";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Passed,
    Failed,
    #[default]
    NotRun,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Gate {
    pub result: Outcome,
    pub detail: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Subject {
    pub name: String,
    pub digest: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Statement {
    #[serde(rename = "_type")]
    pub kind: String,
    pub subject: Vec<Subject>,
    pub predicate_type: String,
    pub predicate: Value,
}

/// The text of `STATEMENT_HASH`, which `sha256sum --check` can read.
pub(crate) fn statement_hash_line(hash: &str) -> String {
    format!("{hash}  {STATEMENT}\n")
}
