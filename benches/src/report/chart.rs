//! The main scenarios as an SVG: a panel of bars for each, on a linear scale of its own.

use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::job::{Contestant, Guard};
use crate::scenario::Results;

const COLUMNS: usize = 2;
const MARGIN: usize = 20;
const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: usize = 165;
const LONGEST_BAR: f64 = 205.0;
const HEADER_HEIGHT: usize = 42;
const ROW_HEIGHT: usize = 22;

const STYLE: &str = "text { font: 12px system-ui, sans-serif; fill: #1f2328 } \
    .title { font-size: 13px; font-weight: 600 } .unit { fill: #59636e } \
    .label { text-anchor: end } .ours { fill: #d9622b } .peer { fill: #9aa5b1 } \
    line { stroke: #1f2328 }";

#[derive(Serialize, Deserialize)]
pub struct Panel {
    svg: String,
    bars: usize,
}

pub fn draw(charted: &[&Panel]) -> String {
    let (mut panels, mut top) = (String::new(), MARGIN);
    for row in charted.chunks(COLUMNS) {
        for (column, panel) in row.iter().enumerate() {
            let (left, panel) = (MARGIN + column * PANEL_WIDTH, &panel.svg);
            panels += &format!("<g transform='translate({left} {top})'>\n{panel}</g>\n");
        }
        let bars = row.iter().map(|panel| panel.bars);
        top += HEADER_HEIGHT + bars.fold(0, usize::max) * ROW_HEIGHT + MARGIN;
    }
    let width = 2 * MARGIN + COLUMNS * PANEL_WIDTH;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' viewBox='0 0 {width} {top}'>\n\
         <style>{STYLE}</style>\n\
         <rect width='100%' height='100%' rx='6' fill='#fff'/>\n\
         {panels}</svg>\n"
    )
}

/// A bar is a median, and the line through its end runs from the least round to the most.
pub fn panel(results: &Results) -> Panel {
    let scenario = &results.scenario;
    let figure = scenario.figures[0];
    let bars: Vec<_> = (scenario.entries.iter())
        .filter_map(|entry| Some((entry, results.spread(&entry.label, figure)?)))
        .collect();
    let longest = bars.iter().map(|(_, bar)| bar.most).fold(0.0, f64::max);
    let length = |value: f64| (value / longest * LONGEST_BAR).round();

    let mut svg = format!(
        "<text class='title' y='12'>{}</text>\n<text class='unit' y='29'>{}</text>\n",
        scenario.title,
        caption(figure)
    );
    for (row, (entry, bar)) in bars.iter().enumerate() {
        let (top, label) = (HEADER_HEIGHT + row * ROW_HEIGHT, &entry.label);
        let [least, median, most] = [bar.least, bar.median, bar.most].map(length);
        let (side, value) = (side(entry.contestant), figure.write(bar.median));
        svg += &format!(
            "<g transform='translate({LABEL_WIDTH} {top})'>\
             <text class='label' x='-8' y='12'>{label}</text>\
             <rect class='{side}' width='{median}' height='16'/>\
             <line x1='{least}' x2='{most}' y1='8' y2='8'/>\
             <text x='{most}' dx='6' y='12'>{value}</text></g>\n"
        );
    }
    let bars = bars.len();
    Panel { svg, bars }
}

/// In the other panels, a longer bar is a better one.
fn caption(figure: Figure) -> &'static str {
    match figure {
        Figure::OfLimit => "share of the limit admitted; 100% is right",
        _ => figure.heading(),
    }
}

fn side(contestant: Contestant) -> &'static str {
    match contestant {
        Contestant::Ours(_)
        | Contestant::OursOn(_)
        | Contestant::Web(Guard::Ours | Guard::OursLeased) => "ours",
        _ => "peer",
    }
}
