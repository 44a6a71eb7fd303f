//! Runs the arms in turn, in shuffled rounds.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::ballast::Ballast;
use super::comparison::Arm;
use super::trial::{Sample, Workload};
use crate::progress::Progress;
use crate::server::Server;
use expert_arena::internal::gguf::Gguf;

pub(crate) struct Race<'a> {
    pub model: &'a Gguf,
    pub workload: &'a Workload,
    pub rounds: u32,
    pub ballast: Option<Ballast>,
}

impl Race<'_> {
    fn start_cold(&self, arm: &Arm, level: u32) -> Result<Server> {
        for path in &self.model.paths {
            expert_arena::internal::drop_from_page_cache(path)?;
        }
        let tokens = self.workload.most_tokens_in_context();
        Server::for_measuring(Path::new(&arm.program), &self.model.paths[0], level, tokens, &arm.flags)
    }

    fn sample(&self, arm: &Arm, shared: Option<&Server>, level: u32, round: u32) -> Result<Sample> {
        match shared {
            Some(server) => {
                server.post("/expert-cache/kernel", &json!({"mode": arm.kernel}))?;
                self.workload.run(server, level, round)
            }
            None => self.workload.run(&self.start_cold(arm, level)?, level, round),
        }
    }

    /// Gives each arm a sample for each round, with `level` requests at once. One that fails drops out.
    pub(crate) fn run(&mut self, arms: &mut [Arm], level: u32) -> Result<()> {
        let runs = u64::from(self.rounds) * arms.len() as u64;
        let mut progress = Progress::new(&format!("Racing, {level} at once"), runs);
        // Kernel modes are switched within one server, which a run that is not counted warms.
        let mut shared = None;
        if arms[0].kernel.is_some() {
            let server = self.start_cold(&arms[0], level).with_context(|| format!("the arm {:?}", arms[0].name))?;
            self.workload.run(&server, level, 0)?;
            shared = Some(server);
        }
        for round in 1..=self.rounds {
            let mut order: Vec<&mut Arm> = arms.iter_mut().filter(|arm| arm.failure.is_none()).collect();
            fastrand::shuffle(&mut order);
            for arm in order {
                let sample = self.sample(arm, shared.as_ref(), level, round);
                // This comes first, as a want of memory would also explain a failed run.
                if let Some(ballast) = &mut self.ballast {
                    ballast.check().with_context(|| format!("the arm {:?}", arm.name))?;
                }
                match sample {
                    Ok(sample) => arm.samples.push(sample),
                    Err(error) => arm.failure = Some(format!("{error:#}")),
                }
                progress.advance(1);
            }
        }
        Ok(())
    }
}
