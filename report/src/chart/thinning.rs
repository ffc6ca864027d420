//! Dropping the dots that could not be seen, and never a dip or a peak.

use super::{Axis, Dot};

const SLICES: f64 = 500.0;

/// Keeps the lowest and the highest of `dots` in each slice of the `axis`.
pub(super) fn thin(dots: &[Dot], axis: &Axis) -> Vec<Dot> {
    let slice = |dot: &Dot| (axis.share(dot.x) * SLICES) as u32;
    let (mut kept, mut is_joined) = (Vec::new(), true);
    for dots in dots.chunk_by(|a, b| slice(a) == slice(b)) {
        let by_height = |a: &usize, b: &usize| dots[*a].y.total_cmp(&dots[*b].y);
        let extremes = [(0..dots.len()).min_by(by_height), (0..dots.len()).max_by(by_height)];
        for (index, dot) in dots.iter().enumerate() {
            is_joined &= dot.is_joined;
            if extremes.contains(&Some(index)) {
                kept.push(Dot { is_joined: std::mem::replace(&mut is_joined, true), ..*dot });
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

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20, ..seeded() })]

        #[test]
        fn one_slow_second_in_a_day_is_kept(dip in 0..86_400u32, noise in 1..997u32) {
            let rate = |second: u32| if second == dip { 3.0 } else { f64::from(400 + second * noise % 50) };
            let day = Vec::from_iter((0..86_400).map(|second| Dot::at(second.into(), rate(second))));
            let kept = thin(&day, &Axis::of_time(86_400.0));
            prop_assert!(kept.len() <= 1000 && kept.contains(&Dot::at(dip.into(), 3.0)));
            prop_assert!(kept.is_sorted_by(|a, b| a.x < b.x));
        }
    }
}
