//! Thinning a curve down to the points that can be seen, without losing a dip or a peak.

use super::{Axis, DataPoint};

/// How many equal slices the horizontal axis of the widest drawing is cut into.
pub(super) const FINEST_SLICES: f64 = 500.0;

const MAX_UNTHINNED_POINTS: usize = 64;

/// Keeps only the lowest and the highest of `points` in each of the `slices` of `x_axis`. A short
/// curve keeps every point, because each may be a measurement that is drawn as a dot.
pub(crate) fn thin(points: &[DataPoint], x_axis: &Axis, slices: f64) -> Vec<DataPoint> {
    if points.len() <= MAX_UNTHINNED_POINTS {
        return points.to_vec();
    }
    let slice_index = |point: &DataPoint| (x_axis.position(point.x) * slices) as u32;

    let mut kept = Vec::new();
    // If the line breaks at a point that is dropped, the break moves to the next point that is
    // kept.
    let mut has_pending_break = false;
    for slice in points.chunk_by(|a, b| slice_index(a) == slice_index(b)) {
        let by_height = |a: &usize, b: &usize| slice[*a].y.total_cmp(&slice[*b].y);
        let lowest_index = (0..slice.len()).min_by(by_height);
        let highest_index = (0..slice.len()).max_by(by_height);

        for (index, point) in slice.iter().enumerate() {
            if !point.is_joined {
                has_pending_break = true;
            }
            if Some(index) == lowest_index || Some(index) == highest_index {
                kept.push(DataPoint { is_joined: !has_pending_break, ..*point });
                has_pending_break = false;
            }
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ssdrig_model::fixtures::seeded;

    use super::*;

    const DAY_S: u32 = 86_400;
    const DIP_RATE: f64 = 3.0;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20, ..seeded() })]

        #[test]
        fn one_slow_second_in_a_day_is_kept(dip_second in 0..DAY_S, noise in 1..997u32) {
            let mut day = Vec::new();
            for second in 0..DAY_S {
                let noisy_rate = f64::from(400 + second * noise % 50);
                let rate = if second == dip_second { DIP_RATE } else { noisy_rate };
                day.push(DataPoint::joined(second.into(), rate));
            }

            let kept = thin(&day, &Axis::time(DAY_S.into()), FINEST_SLICES);

            prop_assert!(kept.len() <= 1000);
            prop_assert!(kept.contains(&DataPoint::joined(dip_second.into(), DIP_RATE)));
            prop_assert!(kept.is_sorted_by(|a, b| a.x < b.x));
        }
    }
}
