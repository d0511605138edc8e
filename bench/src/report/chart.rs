//! Bar charts in SVG: a panel for each metric, two panels to a row.

use std::fmt::{self, Write};

use clap::ValueEnum;

use super::figure;
use crate::results::{Metric, Results};
use crate::systems::System;

const PANEL_WIDTH: usize = 440;
const PANEL_HEIGHT: usize = 170;
const ROW_HEIGHT: usize = 24;
const BAR_START: f64 = 145.0;
const BAR_LENGTH: f64 = 220.0;

pub fn draw(results: &Results, metrics: &[Metric]) -> Result<String, fmt::Error> {
    let (width, height) = (2 * PANEL_WIDTH, metrics.len().div_ceil(2) * PANEL_HEIGHT + 30);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='12' fill='#222'>\n\
         <rect width='100%' height='100%' fill='white'/>\n"
    );
    for (index, &metric) in metrics.iter().enumerate() {
        let (x, y) = (index % 2 * PANEL_WIDTH, index / 2 * PANEL_HEIGHT);
        writeln!(svg, "<g transform='translate({x} {y})'>")?;
        panel(&mut svg, results, metric)?;
        writeln!(svg, "</g>")?;
    }
    let note = "Bars are medians, and lines run from the least to the most of the runs.";
    writeln!(svg, "<text x='12' y='{}' fill='#666'>{note}</text>\n</svg>", height - 12)?;
    Ok(svg)
}

fn panel(svg: &mut String, results: &Results, metric: Metric) -> fmt::Result {
    let (label, unit) = (metric.label(), metric.unit());
    let better = if unit.ends_with("/s") { "more" } else { "less" };
    writeln!(
        svg,
        "<text x='12' y='26'><tspan font-weight='bold'>{label}</tspan> ({unit}; {better} is better)</text>"
    )?;
    let measured = |&system| Some((system, results.spread(system, metric)?));
    let bars: Vec<_> = System::value_variants().iter().filter_map(measured).collect();
    let longest = bars.iter().map(|(_, spread)| spread.most).fold(f64::MIN_POSITIVE, f64::max);
    let x = |value: f64| BAR_START + value / longest * BAR_LENGTH;
    for (row, (system, spread)) in bars.into_iter().enumerate() {
        let colour = match system {
            System::Forebay => "#2b7bba",
            _ if system.fsyncs() => "#8c8c8c",
            _ => "#cfcfcf",
        };
        let (least, most, length) = (x(spread.least), x(spread.most), x(spread.median) - BAR_START);
        writeln!(
            svg,
            "<g transform='translate(0 {})'><text x='{}' y='13' text-anchor='end'>{}</text>\
             <rect x='{BAR_START}' width='{length:.1}' height='18' fill='{colour}'/>\
             <path d='M{least:.1} 9H{most:.1}' stroke='#222'/>\
             <text x='{:.1}' y='13'>{}</text></g>",
            40 + row * ROW_HEIGHT,
            BAR_START - 8.0,
            system.label(),
            most + 6.0,
            figure(spread.median),
        )?;
    }
    Ok(())
}
