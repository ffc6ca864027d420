//! A set of CPUs, as Linux writes one (`0-7,16-23`), and the means to keep a thread on them.

use std::collections::BTreeSet;
use std::fmt;
use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use ssdrig_model::text::Complaint;

/// A set of CPUs, by their numbers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct CpuList(BTreeSet<usize>);

impl CpuList {
    pub fn parse(text: &str) -> Result<Self, Complaint> {
        let not_a_list = || {
            Complaint::new(format!("`{text}` is not a list of CPUs")).help(format!(
                "write it like \"0-7,16-23\", with numbers below {}",
                CpuSet::MAX_CPU
            ))
        };
        let mut cpus = BTreeSet::new();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (first.trim().parse::<usize>(), last.trim().parse()) {
                (Ok(first), Ok(last)) if first <= last && last < CpuSet::MAX_CPU => {
                    cpus.extend(first..=last);
                }
                _ => return Err(not_a_list()),
            }
        }
        Ok(Self(cpus))
    }

    /// Returns the CPUs that the calling thread may use, which `taskset` or a container may limit.
    pub fn allowed() -> io::Result<Self> {
        let set = sched_getaffinity(None)?;
        Ok(Self((0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    /// Keeps the calling thread on these CPUs, and also any thread that it starts later.
    pub fn confine_this_thread(&self) -> io::Result<()> {
        let mut set = CpuSet::new();
        for cpu in &self.0 {
            set.set(*cpu);
        }
        Ok(sched_setaffinity(None, &set)?)
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<usize> = self.0.iter().copied().collect();
        let mut items = Vec::new();
        for consecutive in cpus.chunk_by(|cpu, next| cpu + 1 == *next) {
            match consecutive {
                [first, .., last] => items.push(format!("{first}-{last}")),
                _ => items.push(consecutive[0].to_string()),
            }
        }
        f.write_str(&items.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ssdrig_model::fixtures::seeded;

    use super::*;

    #[test]
    fn a_list_is_read_as_linux_and_people_write_it() {
        assert_eq!(CpuList::parse("8, 0 - 2,3,9").unwrap().to_string(), "0-3,8-9");
        for bad in ["", "a", "3-1", "1-", "0,,1", "-1", "0-99999"] {
            assert!(CpuList::parse(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_list_reads_back_as_it_was_written(
            cpus in prop::collection::btree_set(0usize..40, 1..30),
        ) {
            let list = CpuList(cpus);
            prop_assert_eq!(CpuList::parse(&list.to_string()), Ok(list));
        }
    }
}
