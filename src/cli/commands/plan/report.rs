//! A plan, and how it is shown.

use serde::Serialize;

use crate::machine::Disk;
use crate::planning::budgets::Budgets;
use crate::planning::first_token::FirstToken;
use crate::planning::gpu_speed::GpuSpeed;
use crate::planning::sizes::Sizes;
use crate::planning::speed::{Limit, Speed};
use crate::report::{command_line, or_unknown, percent, rate, size};
use crate::team;

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Source {
    Measured,
    Given,
}

#[derive(Serialize)]
pub(crate) struct Measured {
    pub available_memory_bytes: u64,
    pub available_memory_source: Source,
    pub memory_bytes_per_second: f64,
    pub multiply_adds_per_second: f64,
    /// For the model's own storage types.
    pub product_bytes_per_second: f64,
    /// The same in a prompt, with each byte counted for every token.
    pub prompt_product_bytes_per_second: f64,
    pub disk: Option<Disk>,
    pub gpus: Option<Vec<String>>,
}

#[derive(Serialize)]
pub(crate) struct Predicted {
    #[serde(flatten)]
    pub budgets: Budgets,
    pub tokens_per_second: Option<Speed>,
    pub first_token: Option<FirstToken>,
    pub with_gpu: Option<GpuSpeed>,
    pub with_others: Option<WithOthers>,
    /// With a second machine like this one, if the disk is the limit.
    pub tokens_per_second_with_twin: Option<f64>,
}

#[derive(Serialize)]
pub(crate) struct WithOthers {
    #[serde(flatten)]
    pub split: team::Report,
    pub likely_tokens_per_second: f64,
}

#[derive(Serialize)]
pub(crate) struct Plan {
    pub model: Sizes,
    pub measured: Measured,
    pub predicted: Predicted,
    pub command: Vec<String>,
    #[serde(skip)]
    pub why_so_placed: String,
}

fn model_lines(model: &Sizes) -> Vec<String> {
    let Sizes { architecture, experts, moe_layers, .. } = model;
    let source = if model.extrapolated { "predicted from the shards that are here" } else { "from its header" };
    let dense = size(model.dense_bytes);
    let dense_per_token = size(model.dense_bytes_per_token);
    vec![
        format!("Model ({source}): {architecture}, {experts} experts in {moe_layers} layers"),
        format!("  dense          {dense}, and {} of lookup tables left on disk", size(model.table_bytes)),
        format!("  experts        {}", size(model.expert_bytes)),
        format!("  read per token {dense_per_token} dense, and {} of experts", size(model.expert_bytes_per_token)),
    ]
}

pub(super) fn machine_lines(measured: &Measured) -> Vec<String> {
    let available = size(measured.available_memory_bytes);
    let memory_rate = rate(measured.memory_bytes_per_second);
    let (heading, memory) = match measured.available_memory_source {
        Source::Measured => ("Machine (measured)".to_owned(), format!("{available} available, at {memory_rate}")),
        Source::Given => (format!("Memory (as given): {available} available\nMachine (measured)"), memory_rate),
    };
    vec![
        heading,
        format!("  memory         {memory}"),
        format!("  products       {} of this model's weights", rate(measured.product_bytes_per_second)),
        format!("  disk           {}", or_unknown(measured.disk, |disk| rate(disk.bytes_per_second))),
    ]
}

fn speed_text(speed: &Speed) -> String {
    format!("{:.1} to {:.1} tokens/s, likely {:.1}, on the CPU", speed.low, speed.high, speed.likely)
}

fn first_token_text(first: &FirstToken) -> String {
    let FirstToken { low_seconds, likely_seconds, high_seconds, prompt_tokens, .. } = first;
    let reads = match (first.read_bytes, first.passes) {
        (0, _) => "nothing".to_owned(),
        (bytes, 1) => format!("{} in one pass", size(bytes)),
        (bytes, passes) => format!("{} in {passes} passes", size(bytes)),
    };
    format!(
        "{low_seconds:.0} to {high_seconds:.0} s, likely {likely_seconds:.0}, for a prompt of {prompt_tokens} tokens, \
         which reads {reads}"
    )
}

fn limit_text(speed: &Speed) -> String {
    match speed.limit {
        Limit::Disk => format!(
            "the disk, as {} of routes miss: more RAM, a faster disk or --expert-cache-ssd would help",
            percent(speed.miss_rate)
        ),
        Limit::Memory => {
            "memory bandwidth and the CPU: only a smaller quantisation or a GPU would help much".to_owned()
        }
    }
}

fn gpu_lines(speed: &GpuSpeed) -> Vec<String> {
    let share = percent(speed.share_on_device);
    let link = rate(speed.link_bytes_per_second);
    let source = if speed.is_link_measured { "measured" } else { "assumed" };
    vec![
        format!("With the GPU (rough estimates), which has room for {share} of the experts"),
        format!("  whole layers   {:.0} tokens/s", speed.whole_layers_tokens_per_second),
        format!("  L1             {:.0} tokens/s, over a link of {link} ({source})", speed.l1_tokens_per_second),
    ]
}

impl Plan {
    pub(crate) fn can_run(&self) -> bool {
        self.predicted.with_others.as_ref().map_or(self.predicted.budgets.fits, |others| others.split.fits)
    }

    pub(crate) fn text(&self) -> String {
        let Some(WithOthers { split, likely_tokens_per_second }) = &self.predicted.with_others else {
            return self.text_for_this_machine();
        };
        let speed =
            format!("Together they should give about {likely_tokens_per_second:.1} tokens/s, under `serve --rpc`");
        let speed = if split.fits { &speed } else { "" };
        format!("{}\n\n{}\n{speed}", self.text_for_this_machine(), split.text())
    }

    fn text_for_this_machine(&self) -> String {
        let budgets = &self.predicted.budgets;
        let speed = self.predicted.tokens_per_second.as_ref();
        let mut lines = model_lines(&self.model);
        lines.extend(machine_lines(&self.measured));
        lines.push(format!("Plan (predicted), for a context of {} tokens", budgets.context));
        lines.push(format!("  KV cache       at most {}", or_unknown(budgets.kv_cache_bytes, size)));
        if budgets.gpu_bytes > 0 {
            let has_none = self.measured.gpus.as_ref().is_some_and(Vec::is_empty);
            let doubt = if has_none { ", but this llama-server sees no GPU" } else { "" };
            lines.push(format!("  on the GPU     {} of layers and KV cache, by -ngl{doubt}", size(budgets.gpu_bytes)));
        }
        if !budgets.fits {
            lines.push(format!(
                "  It will not fit: it needs about {}. Free memory, lower --context, or take a smaller quantisation.",
                size(budgets.needed_bytes)
            ));
            return lines.join("\n");
        }
        let share = percent(budgets.share_cached);
        lines.push(format!("  RAM arena      {}, which holds {share} of the experts", size(budgets.l2_bytes)));
        lines.push(format!("  decode         {}", or_unknown(speed, speed_text)));
        lines.push(format!("  limit          {}", or_unknown(speed, limit_text)));
        if let Some(speed) = self.predicted.tokens_per_second_with_twin {
            lines.push(format!("  two machines   likely {speed:.1} tokens/s, with a worker like this machine"));
        }
        lines.push(format!("  first token    {}", or_unknown(self.predicted.first_token.as_ref(), first_token_text)));
        lines.extend(self.predicted.with_gpu.iter().flat_map(gpu_lines));
        lines.push(format!("Command\n  {}", command_line(&self.command)));
        if !self.why_so_placed.is_empty() {
            lines.push(self.why_so_placed.clone());
        }
        lines.join("\n")
    }
}
