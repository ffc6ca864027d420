//! Keeps equal lines from hiding each other.
//!
//! A curve that runs along one below it is dashed, so that the lower one shows through its gaps.
//! The more curves there are below it, the shorter its dashes are, so each gets an equal share.

/// A curve as it is drawn, in pixels. `None` breaks the line.
pub(super) type Polyline = Vec<Option<[f64; 2]>>;

/// Curves are compared at this many places across the plot.
const COLUMNS: usize = 120;

/// Two lines hide each other where they are closer than this.
const HIDING_DISTANCE_PX: f64 = 2.0;

/// A curve is dashed if it hides at least this share of another.
const MIN_HIDDEN_SHARE: f64 = 0.2;

const DASH_PX: usize = 7;

/// Returns the `stroke-dasharray`, if any, of each of `lines`, which are in the order of drawing.
pub(super) fn dashes(lines: &[Polyline], left: f64, width_px: f64) -> Vec<Option<String>> {
    let heights: Vec<_> = lines.iter().map(|line| column_heights(line, left, width_px)).collect();

    // A line's layer is one more than that of the highest line that it would hide.
    let mut layers: Vec<usize> = Vec::new();
    for upper in &heights {
        let hidden = heights.iter().zip(&layers).filter(|(lower, _)| hides(upper, lower));
        layers.push(hidden.map(|(_, layer)| layer + 1).max().unwrap_or(0));
    }

    let layer_count = layers.iter().max().map_or(0, |top| top + 1);
    let pattern = |layer: usize| match layer {
        0 => None,
        _ => Some(format!("{} {}", (layer_count - layer) * DASH_PX, layer * DASH_PX)),
    };
    layers.into_iter().map(pattern).collect()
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
    let mut hidden = 0;
    for pair in upper.iter().zip(lower) {
        if let (Some(upper), Some(lower)) = pair
            && (upper - lower).abs() < HIDING_DISTANCE_PX
        {
            hidden += 1;
        }
    }
    hidden > 0 && f64::from(hidden) >= lower.iter().flatten().count() as f64 * MIN_HIDDEN_SHARE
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
        assert_eq!(dashes(&lines, 0.0, 600.0), [None, Some("14 7".into()), Some("7 14".into())]);
    }

    #[test]
    fn lines_that_only_cross_stay_solid() {
        assert_eq!(dashes(&[line(0.0, 200.0), line(200.0, 0.0)], 0.0, 600.0), [None, None]);
    }
}
