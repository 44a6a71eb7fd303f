//! A benchmark's runs as a picture.

use super::comparison::{Comparison, Metric};

const ROW_HEIGHT: usize = 40;
const LONGEST_BAR: f64 = 560.0;

/// An SVG with a bar for each arm's median, and a tick for each of its runs.
pub(crate) fn svg(comparisons: &[Comparison], metric: Metric) -> String {
    let samples = comparisons.iter().flat_map(|found| &found.arms).flat_map(|arm| &arm.samples);
    let fastest = samples.filter_map(|sample| metric.of(sample)).fold(f64::MIN_POSITIVE, f64::max);
    let length = |speed: f64| LONGEST_BAR * speed / fastest;
    let mut shapes = String::new();
    let mut rows = 0;
    for Comparison { level, arms, .. } in comparisons {
        let at_once = if comparisons.len() > 1 { format!(", {level} at once") } else { String::new() };
        for arm in arms {
            let name = arm.name.replace('&', "&amp;").replace('<', "&lt;").replace(char::is_control, " ");
            let median = arm.median(|sample| metric.of(sample)).unwrap_or(0.0);
            let text_y = ROW_HEIGHT * rows + 20;
            let bar_y = text_y + 5;
            shapes += &format!("<text x='10' y='{text_y}'>{name}{at_once}: {median:.1} tokens/s</text>\n");
            shapes += &format!("<rect x='10' y='{bar_y}' width='{:.0}' height='14' fill='#60a5fa'/>\n", length(median));
            for speed in arm.samples.iter().filter_map(|sample| metric.of(sample)) {
                shapes += &format!("<rect x='{:.0}' y='{bar_y}' width='1' height='14'/>\n", 10.0 + length(speed));
            }
            rows += 1;
        }
    }
    let frame = format!("width='{}' height='{}'", LONGEST_BAR + 20.0, ROW_HEIGHT * rows + 10);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' {frame} font-family='sans-serif' font-size='13'>\n\
         <rect {frame} fill='white'/>\n{shapes}</svg>\n"
    )
}
