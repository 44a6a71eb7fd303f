//! What the cache answers over HTTP. Each host has its own server.

use std::ffi::CStr;

use serde::Serialize;

use crate::arena::{Arena, JsonReport};
use crate::prompts::PromptStats;
use crate::telemetry::MachineStats;
use crate::view;

const COUNTERS: &str = "/expert-cache";
const MAP: &str = "/expert-cache/map";
const VIEW: &str = "/expert-cache/view";

pub(crate) struct Route {
    pub path: &'static str,
    /// One that holds none needs no key, and no model.
    pub holds_data: bool,
}

pub(crate) const ROUTES: [Route; 3] = [
    Route { path: COUNTERS, holds_data: true },
    Route { path: MAP, holds_data: true },
    Route { path: VIEW, holds_data: false },
];

pub(crate) struct Reply {
    pub content_type: &'static str,
    pub security_policy: Option<&'static CStr>,
    pub body: String,
}

/// A dense model has no arena, nor has one that is asleep.
#[derive(Default)]
pub(crate) struct Reports {
    pub arena: Option<Arena>,
    pub prompts: Option<PromptStats>,
    /// It asks them over the network, so it is called only for a route that shows them.
    pub workers: Option<fn() -> Vec<MachineStats>>,
}

#[derive(Serialize)]
struct Counters<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    prompts: Option<PromptStats>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    machines: Vec<MachineStats>,
    #[serde(flatten)]
    arena: Option<JsonReport<'a>>,
}

impl Reports {
    /// Empty unless there are workers.
    fn machines(&self) -> Vec<MachineStats> {
        let mut machines = self.workers.map(|count| count()).unwrap_or_default();
        if !machines.is_empty() {
            machines.extend(self.arena.as_ref().map(|arena| MachineStats::local(&arena.stats())));
        }
        machines.sort_by_key(|machine| machine.layers.first().copied());
        machines
    }

    pub(crate) fn answer(&self, path: &str) -> Option<Reply> {
        let json = |body| Reply { content_type: "application/json; charset=utf-8", security_policy: None, body };
        match path {
            COUNTERS => {
                let arena = self.arena.as_ref().map(Arena::json_report);
                let counters = Counters { prompts: self.prompts, machines: self.machines(), arena };
                Some(json(serde_json::to_string(&counters).expect("the counters are plain data")))
            }
            MAP => Some(json(self.arena.as_ref().map_or("{}".to_owned(), Arena::map_as_json))),
            VIEW => Some(Reply {
                content_type: "text/html; charset=utf-8",
                security_policy: Some(view::SECURITY_POLICY),
                body: view::PAGE.to_owned(),
            }),
            _ => None,
        }
    }

    pub(crate) fn metrics(&self) -> String {
        let of_arena = self.arena.as_ref().map(|arena| arena.stats().prometheus());
        let of_prompts = self.prompts.map(|prompts| prompts.prometheus());
        of_arena.unwrap_or_default() + &of_prompts.unwrap_or_default() + &MachineStats::prometheus(&self.machines())
    }
}

/// From an address that people would try, to the live page. It is relative, so that it holds behind a proxy that adds a
/// prefix of its own.
pub(crate) fn way_to_view(path: &str, is_root_free: bool) -> Option<&'static str> {
    match path.strip_suffix('/')? {
        "" if is_root_free => Some("./expert-cache/view"),
        COUNTERS => Some("view"),
        VIEW => Some("../view"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_route_is_answered_even_with_no_arena() {
        let [counters, map, view] = ROUTES.map(|route| Reports::default().answer(route.path).unwrap());
        assert_eq!([counters.body, map.body], ["{}", "{}"]);
        assert!(view.security_policy.is_some());
        assert_eq!((way_to_view("/", false), way_to_view("/expert-cache/", false)), (None, Some("view")));
    }
}
