//! Drawing a chart. Places are percentages and text has its own size, so one drawing suits every width.

use std::fmt::Write;

use maud::{Markup, html};

use super::Text;
use crate::chart::{Axis, Band, Bars, Chart, Curve, Dot, Lines, Look, Plot};
use crate::words;

/// Paths are in whole units of a square of this side, which is stretched over the plot.
const SIDE: f64 = 2000.0;

/// The widths of a plot on a phone and on a desk, and of a letter, in pixels.
const NARROW: f64 = 240.0;
const WIDE: f64 = 600.0;
const LETTER: f64 = 6.8;

/// In pixels.
const BAR: usize = 20;
const GROUP_HEAD: usize = 24;

/// The longest bar leaves the rest of the width for its figure.
const BAR_REACH: f64 = 0.72;

pub fn figure(chart: &Chart) -> Markup {
    let (names, drawing): (Vec<_>, _) = match &chart.plot {
        Plot::Lines(it) => (
            it.curves.iter().map(|curve| (&curve.name, curve.look)).collect(),
            lines(it, &chart.title),
        ),
        Plot::Bars(it) => {
            (it.names.iter().map(|name| (name, Look::Bar)).collect(), bars(it, &chart.title))
        }
    };
    html! {
        figure {
            header {
                h3 { (Text(&chart.title)) }
                @if let Some(label) = chart.simulated { span.simulated { (label) } }
                button.save type="button" { "Save image" }
            }
            ul.legend {
                @for (index, (name, look)) in names.into_iter().enumerate() {
                    li { svg.(class(index, look)) width="22" height="10" { path d="M0 5H22" {} } (Text(name)) }
                }
            }
            (drawing)
            @if !chart.caption.is_empty() { figcaption { (Text(chart.caption.join(" "))) } }
        }
    }
}

/// Some rates in the order of time, from zero to the highest, in `slots` places of which the last is now.
pub fn sparkline(rates: &[f64], slots: usize) -> Markup {
    let x = Axis::between("", 1.0 - slots as f64, 0.0);
    let y = Axis::between("", 0.0, rates.iter().copied().fold(f64::MIN_POSITIVE, f64::max));
    let dots = Vec::from_iter(
        rates
            .iter()
            .enumerate()
            .map(|(index, rate)| Dot::at((index + 1) as f64 - rates.len() as f64, *rate)),
    );
    html! { span.sparkline.s0 { (stretched(&dots, &x, &y)) } }
}

fn class(index: usize, look: Look) -> String {
    match look {
        Look::Guide => "guide".to_owned(),
        Look::Bar => format!("s{index} bar"),
        Look::Line | Look::Marked => format!("s{index}"),
    }
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

fn lines(Lines { x, y, curves, bands }: &Lines, title: &str) -> Markup {
    let height = |value| percent(1.0 - y.share(value));
    let longest = x.ticks.iter().map(|(_, label)| label.chars().count() + 1).max().unwrap_or(1);
    let [narrow, wide] = [NARROW, WIDE].map(|width| {
        (x.ticks.len() as f64 * longest as f64 * LETTER / width).ceil().max(1.0) as usize
    });
    html! {
        .lines { svg role="img" aria-label=(Text(title)) {
            @for (index, it) in bands.iter().enumerate() { (band(it, index, x)) }
            @for (value, label) in &y.ticks {
                line.grid x1="0" x2="100%" y1=(height(*value)) y2=(height(*value)) {}
                text x="-8" y=(height(*value)) dy="4" text-anchor="end" { (label) }
            }
            @for (index, (value, label)) in x.ticks.iter().step_by(wide).enumerate() {
                text.wide[index % narrow.div_ceil(wide) != 0] x=(percent(x.share(*value))) y="100%" dy="18" text-anchor="middle" {
                    (Text(label))
                }
            }
            text.axis x="-58" y="-26" { (Text(&y.label)) }
            text.axis x="50%" y="100%" dy="38" text-anchor="middle" { (Text(&x.label)) }
            @for (index, Curve { dots, look, .. }) in curves.iter().enumerate() {
                g.(class(index, *look)) {
                    (stretched(dots, x, y))
                    @if *look == Look::Marked { @for it in dots { (mark(it, x, y)) } }
                }
            }
        } }
    }
}

fn mark(dot: &Dot, x: &Axis, y: &Axis) -> Markup {
    let across = percent(x.share(dot.x));
    let [low, middle, high] =
        [-1.0, 0.0, 1.0].map(|side| percent(1.0 - y.share(dot.y + side * dot.margin)));
    html! {
        @if dot.margin > 0.0 { line.whisker x1=(across) x2=(across) y1=(low) y2=(high) {} }
        circle cx=(across) cy=(middle) r="3.5" { title { (words::count(dot.y)) } }
    }
}

fn band(band: &Band, index: usize, x: &Axis) -> Markup {
    let (from, share) = (x.share(band.from), x.share(band.to) - x.share(band.from));
    html! {
        rect.band.other[index % 2 == 1] x=(percent(from)) width=(percent(share)) height="100%" { title { (Text(&band.name)) } }
        @if band.fits(x, WIDE / LETTER) {
            text.wide[!band.fits(x, NARROW / LETTER)] x=(percent(from + share / 2.0)) y="-6" text-anchor="middle" { (Text(&band.name)) }
        }
    }
}

fn stretched(dots: &[Dot], x: &Axis, y: &Axis) -> Markup {
    let mut path = String::new();
    for dot in dots {
        let (across, down) = (x.share(dot.x) * SIDE, (1.0 - y.share(dot.y)) * SIDE);
        // A line of no length shows a dot that has no neighbour.
        let _ = match dot.is_joined && !path.is_empty() {
            true => write!(path, "L{across:.0} {down:.0}"),
            false => write!(path, "M{across:.0} {down:.0}h0"),
        };
    }
    html! { svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" { path d=(path) {} } }
}

fn bars(Bars { groups, .. }: &Bars, title: &str) -> Markup {
    let most = groups
        .iter()
        .flat_map(|(_, bars)| bars)
        .map(|it| it.value + it.margin)
        .fold(f64::MIN_POSITIVE, f64::max);
    let reach = |value: f64| percent(value.max(0.0) / most * BAR_REACH);
    let mut height = 0;
    let mut advance = |pixels| {
        height += pixels;
        height - pixels
    };
    let drawn = html! {
        @for (label, bars) in groups {
            text.axis y=(advance(GROUP_HEAD) + GROUP_HEAD - 6) { (Text(label)) }
            @for bar in bars {
                @let top = advance(BAR);
                @let middle = top + BAR / 2 - 1;
                rect.(class(bar.series, Look::Bar)) y=(top) width=(reach(bar.value)) height=(BAR - 3) {}
                @if bar.margin > 0.0 {
                    line.margin x1=(reach(bar.value - bar.margin)) x2=(reach(bar.value + bar.margin)) y1=(middle) y2=(middle) {}
                }
                text.value x=(reach(bar.value + bar.margin)) dx="6" y=(middle + 4) { (Text(&bar.text)) }
            }
        }
    };
    html! { svg.bars role="img" aria-label=(Text(title)) height=(height) { (drawn) } }
}
