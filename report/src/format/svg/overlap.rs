//! Keeps equal lines from hiding each other.
//!
//! A curve that runs along one below it is dashed there, so that the lower one shows through its
//! gaps. The more curves there are below it, the shorter its dashes are, so each gets an equal
//! share.

/// A curve as it is drawn, in pixels. `None` breaks the line.
pub(super) type Polyline = Vec<Option<[f64; 2]>>;

/// Curves are compared at this many places across the plot.
const COLUMNS: usize = 120;

/// Two lines hide each other where they are closer than this.
const HIDING_DISTANCE_PX: f64 = 2.0;

/// A curve is dashed if it hides at least this share of another.
const MIN_HIDDEN_SHARE: f64 = 0.2;

const DASH_PX: usize = 7;

/// How a line that would hide another is drawn.
#[derive(Debug, PartialEq)]
pub(super) struct Dashing {
    /// The line's `stroke-dasharray`.
    pub pattern: String,
    /// The stretches that hide nothing, which are drawn again without dashes.
    pub solid_parts: Polyline,
}

/// Returns the dashing, if any, of each of `lines`, which are in the order of drawing.
pub(super) fn dashings(lines: &[Polyline], left: f64, width_px: f64) -> Vec<Option<Dashing>> {
    let heights: Vec<_> = lines.iter().map(|line| column_heights(line, left, width_px)).collect();

    // A line's layer is one more than that of the highest line that it would hide.
    let mut layers: Vec<usize> = Vec::new();
    for upper in &heights {
        let hidden = heights.iter().zip(&layers).filter(|(lower, _)| hides(upper, lower));
        layers.push(hidden.map(|(_, layer)| layer + 1).max().unwrap_or(0));
    }

    let layer_count = layers.iter().max().map_or(0, |top| top + 1);
    let mut dashings = Vec::new();
    for (index, layer) in layers.into_iter().enumerate() {
        if layer == 0 {
            dashings.push(None);
            continue;
        }
        let hides_at = |column: usize| {
            heights[..index].iter().any(|lower| are_close(heights[index][column], lower[column]))
        };
        let column_of = |x: f64| (((x - left) / width_px * COLUMNS as f64) as usize).min(COLUMNS);
        dashings.push(Some(Dashing {
            pattern: format!("{} {}", (layer_count - layer) * DASH_PX, layer * DASH_PX),
            solid_parts: segments_where(&lines[index], |middle_x| !hides_at(column_of(middle_x))),
        }));
    }
    dashings
}

/// Returns the segments of `line` that `is_kept` accepts, going by the x of their middles.
fn segments_where(line: &Polyline, is_kept: impl Fn(f64) -> bool) -> Polyline {
    let mut kept = Vec::new();
    for segment in line.windows(2) {
        let [Some([x1, _]), Some([x2, _])] = *segment else { continue };
        if is_kept(x1.midpoint(x2)) {
            if kept.last() != Some(&segment[0]) {
                kept.extend([None, segment[0]]);
            }
            kept.push(segment[1]);
        }
    }
    kept
}

/// Returns the height of `line` in each column that it crosses.
fn column_heights(line: &Polyline, left: f64, width_px: f64) -> Vec<Option<f64>> {
    let mut heights = vec![None; COLUMNS + 1];
    let column_of = |x: f64| (x - left) / width_px * COLUMNS as f64;
    for segment in line.windows(2) {
        let [Some([x1, y1]), Some([x2, y2])] = *segment else { continue };
        let [from, to] = [column_of(x1), column_of(x2)];
        if from == to {
            continue;
        }
        let last = (from.max(to).floor() as usize).min(COLUMNS);
        let crossed = heights.iter_mut().enumerate().take(last + 1);
        for (column, height) in crossed.skip(from.min(to).ceil() as usize) {
            *height = Some(y1 + (y2 - y1) * (column as f64 - from) / (to - from));
        }
    }
    heights
}

fn hides(upper: &[Option<f64>], lower: &[Option<f64>]) -> bool {
    let hidden =
        upper.iter().zip(lower).filter(|(upper, lower)| are_close(**upper, **lower)).count();
    hidden > 0 && hidden as f64 >= lower.iter().flatten().count() as f64 * MIN_HIDDEN_SHARE
}

fn are_close(a: Option<f64>, b: Option<f64>) -> bool {
    a.zip(b).is_some_and(|(a, b)| (a - b).abs() < HIDING_DISTANCE_PX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(from_y: f64, to_y: f64) -> Polyline {
        vec![Some([0.0, from_y]), Some([600.0, to_y])]
    }

    #[test]
    fn three_equal_lines_each_show_for_a_third_of_their_length() {
        let lines = [line(50.0, 50.0), line(50.0, 50.0), line(50.5, 50.5)];
        let dashed = |pattern: &str| Some(Dashing { pattern: pattern.into(), solid_parts: vec![] });
        assert_eq!(dashings(&lines, 0.0, 600.0), [None, dashed("14 7"), dashed("7 14")]);
    }

    #[test]
    fn a_line_is_solid_again_once_it_leaves_the_other() {
        let [start, fork, end] = [[0.0, 50.0], [300.0, 50.0], [600.0, 200.0]].map(Some);
        let upper = dashings(&[line(50.0, 50.0), vec![start, fork, end]], 0.0, 600.0).remove(1);
        assert_eq!(upper.unwrap().solid_parts, [None, fork, end]);
    }

    #[test]
    fn lines_that_only_cross_stay_solid() {
        assert_eq!(dashings(&[line(0.0, 200.0), line(200.0, 0.0)], 0.0, 600.0), [None, None]);
    }
}
