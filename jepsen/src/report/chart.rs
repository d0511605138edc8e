//! Latency and throughput over time, as inline SVG with the faults shaded.

use std::collections::BTreeSet;
use std::fmt::{Formatter, Result};
use std::time::Duration;

use super::escape;
use crate::history::{Call, History, Operation};

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 60.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 260.0;
const HEIGHT: f64 = BOTTOM + 25.0;

/// Class and label.
const OUTCOMES: [(&str, &str); 3] = [("ok", "ok"), ("fail", "failed"), ("info", "in doubt")];
const LATENCY_TICKS: [&str; 7] = ["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"];
const LEAST_LATENCY_SECONDS: f64 = 1e-4;
const THROUGHPUT_BUCKETS: f64 = 120.0;

/// A dot for each operation but polls, which wait for records on purpose.
pub(super) fn latency(f: &mut Formatter<'_>, history: &History) -> Result {
    let chart = Chart::new(history);
    chart.begin(
        f,
        "Latency of each operation, by when it began",
        &LATENCY_TICKS.map(Into::into),
    )?;
    for (class, _) in OUTCOMES {
        let dot = |operation: &Operation| {
            let decades = (super::latency(operation).as_secs_f64() / LEAST_LATENCY_SECONDS).log10();
            let height = decades / (LATENCY_TICKS.len() - 1) as f64;
            (chart.x(operation.invoked.as_secs_f64()) as u32, y(height) as u32)
        };
        let shown = chart.with_outcome(class).filter(|o| !matches!(o.call, Call::Poll { .. }));
        // One to a pixel, which bounds the file however long the run.
        let dots: BTreeSet<_> = shown.map(dot).collect();
        write!(f, "<path class='dots {class}' d='")?;
        dots.iter().try_for_each(|(x, y)| write!(f, "M{x} {y}h0"))?;
        writeln!(f, "'/>")?;
    }
    chart.end(f)
}

pub(super) fn throughput(f: &mut Formatter<'_>, history: &History) -> Result {
    let chart = Chart::new(history);
    let bucket_seconds = round_up(chart.seconds / THROUGHPUT_BUCKETS).max(0.2);
    let series = OUTCOMES.map(|(class, _)| {
        let mut rates = vec![0.0; (chart.seconds / bucket_seconds) as usize];
        for operation in chart.with_outcome(class) {
            // The last, partial bucket is left out: it would look like a collapse.
            let bucket = (operation.completed.as_secs_f64() / bucket_seconds) as usize;
            rates.get_mut(bucket).into_iter().for_each(|rate| *rate += 1.0 / bucket_seconds);
        }
        (class, rates)
    });
    let peak = series.iter().flat_map(|(_, rates)| rates).copied().fold(5.0, f64::max);
    let step = round_up(peak / 5.0);
    let steps = (peak / step).ceil();
    let ticks: Vec<_> = (0..=steps as u32).map(|n| format!("{}/s", f64::from(n) * step)).collect();
    chart.begin(f, "Operations completed each second", &ticks)?;
    for (class, rates) in series {
        write!(f, "<polyline class='line {class}' points='")?;
        for (bucket, rate) in rates.iter().enumerate() {
            let x = chart.x((bucket as f64 + 0.5) * bucket_seconds);
            write!(f, "{x:.1},{:.1} ", y(rate / (steps * step)))?;
        }
        writeln!(f, "'/>")?;
    }
    chart.end(f)
}

struct Chart<'h> {
    history: &'h History,
    seconds: f64,
    /// A fault's place here picks its colour.
    fault_names: BTreeSet<&'h str>,
}

impl<'h> Chart<'h> {
    fn new(history: &'h History) -> Self {
        let fault_names = history.faults.iter().map(|fault| fault.name.as_str()).collect();
        Self { history, seconds: history.length.as_secs_f64().max(1.0), fault_names }
    }

    fn with_outcome(&self, name: &str) -> impl Iterator<Item = &'h Operation> {
        self.history.operations.iter().filter(move |operation| operation.outcome.name() == name)
    }

    fn x(&self, seconds: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * (seconds / self.seconds).clamp(0.0, 1.0)
    }

    fn colour(&self, fault: &str) -> String {
        let place = self.fault_names.iter().take_while(|name| **name != fault).count();
        format!("hsl({} 70% 55% / 22%)", (30 + place * 360 / self.fault_names.len()) % 360)
    }

    /// Draws the faults and the axes. `ticks` go from the bottom to the top, evenly.
    fn begin(&self, f: &mut Formatter<'_>, label: &str, ticks: &[String]) -> Result {
        writeln!(f, "<svg viewBox='0 0 {WIDTH} {HEIGHT}' role=img aria-label='{label}'>")?;
        let x = |time: Duration| self.x(time.as_secs_f64());
        for fault in &self.history.faults {
            let (left, height) = (x(fault.span.start), BOTTOM - TOP);
            let width = (x(fault.span.end) - left).max(2.0);
            write!(f, "<rect x='{left:.1}' y='{TOP}' width='{width:.1}' height='{height}' ")?;
            let title = escape(format_args!("{}: {}", fault.name, fault.detail));
            writeln!(f, "fill='{}'><title>{title}</title></rect>", self.colour(&fault.name))?;
        }
        for (index, tick) in ticks.iter().enumerate() {
            let y = y(index as f64 / (ticks.len() - 1) as f64);
            writeln!(f, "<path class='grid' d='M{LEFT} {y:.1}H{RIGHT}'/>")?;
            writeln!(
                f,
                "<text x='{}' y='{:.1}' text-anchor='end'>{tick}</text>",
                LEFT - 6.0,
                y + 4.0
            )?;
        }
        let step = round_up(self.seconds / 12.0).max(1.0);
        for seconds in (0..=(self.seconds / step) as u32).map(|n| f64::from(n) * step) {
            let (x, y) = (self.x(seconds), HEIGHT - 6.0);
            writeln!(f, "<text x='{x:.1}' y='{y}' text-anchor='middle'>{seconds} s</text>")?;
        }
        if let Some(healed) = self.history.healed.map(x) {
            writeln!(f, "<path class='healed' d='M{healed:.1} {TOP}V{BOTTOM}'/>")?;
            let (x, y) = (healed - 4.0, TOP + 14.0);
            writeln!(f, "<text x='{x:.1}' y='{y}' text-anchor='end'>healed</text>")?;
        }
        Ok(())
    }

    fn end(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, "</svg>\n<p class=legend>")?;
        for (class, label) in OUTCOMES {
            writeln!(f, "<span class={class}>● {label}</span>")?;
        }
        for name in &self.fault_names {
            writeln!(f, "<span style='background: {}'>{}</span>", self.colour(name), escape(name))?;
        }
        writeln!(f, "</p>")
    }
}

/// `height` runs from 0 at the bottom to 1 at the top.
fn y(height: f64) -> f64 {
    BOTTOM - (BOTTOM - TOP) * height.clamp(0.0, 1.0)
}

/// To 1, 2 or 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|n| n * power).find(|&n| n >= value).unwrap_or(10.0 * power)
}
