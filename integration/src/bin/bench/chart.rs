//! Every death of a holder's host as a dot on a logarithmic scale, in SVG.

use crate::fault::Fault;
use crate::schedule::Results;
use crate::systems::Class;
use crate::tally::Takeover;

/// Beside the page.
pub const FILE: &str = "takeover.svg";

const WIDTH: u32 = 880;
const ROW: u32 = 28;
const TOP: u32 = 62;
const SCALE: (f64, f64) = (180., 620.);
const SECONDS: (f64, f64) = (0.3, 500.);
const TICKS: [f64; 10] = [0.5, 1., 2., 5., 10., 20., 50., 100., 200., 500.];
/// Where the median, the worst and the overlaps end.
const COLUMNS: [u32; 3] = [690, 780, 864];

const INK: &str = "#1f2328";
const FAINT: &str = "#656d76";
const OURS: &str = "#0969da";
const ALARM: &str = "#cf222e";

fn x_of(seconds: f64) -> f64 {
    let along = (seconds / SECONDS.0).ln() / (SECONDS.1 / SECONDS.0).ln();
    (SCALE.0 + along.clamp(0., 1.) * (SCALE.1 - SCALE.0)).round()
}

fn text(x: impl Into<f64>, y: u32, style: &str, words: &str) -> String {
    format!("<text x=\"{}\" y=\"{}\" {style}>{words}</text>\n", x.into(), y + 4)
}

fn columns(y: u32, cells: [(&str, String); 3]) -> String {
    let cell = |(x, (colour, words)): (u32, (&str, String))| {
        text(x, y, &format!(r#"text-anchor="end" fill="{colour}""#), &words)
    };
    COLUMNS.into_iter().zip(cells).map(cell).collect()
}

fn row(results: &Results, y: u32) -> String {
    let (deaths, all) = (results.tally(Fault::kills_holder), results.tally(|_| true));
    let (ink, dots) = if results.system.is_tenure() { (OURS, OURS) } else { (INK, FAINT) };
    let mut svg = text(28, y, &format!(r#"fill="{ink}""#), results.system.name);
    for takeover in &deaths.takeovers {
        let x = x_of(takeover.at_least().as_secs_f64());
        let fill = if matches!(takeover, Takeover::After(_)) { dots } else { ALARM };
        svg += &format!("<circle cx=\"{x}\" cy=\"{y}\" r=\"5\" fill=\"{fill}\" fill-opacity=\"0.55\"/>\n");
    }
    let time = |takeover: Option<Takeover>| (ink, takeover.as_ref().map_or_default(Takeover::to_string));
    let overlaps =
        (if all.overlaps.is_empty() { ink } else { ALARM }, format!("{} of {}", all.overlaps.len(), all.trials));
    svg + &columns(y, [time(deaths.median()), time(deaths.worst()), overlaps])
}

pub fn draw(all: &[Results]) -> String {
    let (mut rows, mut y) = (String::new(), TOP);
    for (class, heading) in [(Class::Defaults, "At their defaults"), (Class::Tuned, "Tuned")] {
        rows += &text(16, y, r#"font-weight="bold""#, heading);
        y += ROW;
        for results in all.iter().filter(|results| results.system.class == class) {
            rows += &row(results, y);
            y += ROW;
        }
    }
    let (faint, grid_end, height) = (format!(r#"fill="{FAINT}""#), y - ROW / 2, y + 50);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
         font-family=\"sans-serif\" font-size=\"13\" fill=\"{INK}\">\n\
         <rect width=\"{WIDTH}\" height=\"{height}\" fill=\"white\"/>\n"
    );
    svg += &text(16, 24, r#"font-size="16" font-weight="bold""#, "From the death of the holder's host to the new copy");
    for tick in TICKS {
        let x = x_of(tick);
        svg += &format!("<line x1=\"{x}\" x2=\"{x}\" y1=\"{TOP}\" y2=\"{grid_end}\" stroke=\"#d8dee4\"/>\n");
        svg += &text(x, y, &format!(r#"text-anchor="middle" {faint}"#), &format!("{tick} s"));
    }
    svg += &columns(TOP, ["Median", "Worst", "Overlap"].map(|heading| (FAINT, heading.to_owned())));
    let note = "A dot is one trial, and the scale is logarithmic. Overlap counts the trials, of any fault, in which two copies ran.";
    svg + &rows + &text(16, y + ROW, &faint, note) + "</svg>\n"
}
