//! Hands out one job's options as parsed values, and collects the problems and warnings about them.

use std::rc::Rc;
use std::time::Duration;

use ssdrig_model::text::{Complaint, nearest};

use super::job_list::{OptionMap, Place, Problem, Setting};
use super::options;
use super::values::{self, KbBase, SizeOrPercent};

/// Which kinds of I/O a job does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Directions {
    Reads,
    Writes,
    Trims,
    /// The job reads and writes.
    Mixed,
}

impl Directions {
    pub fn has_writes(self) -> bool {
        matches!(self, Self::Writes | Self::Mixed)
    }

    /// Returns the positions, in a value such as `bs=READ,WRITE,TRIM`, of the two halves of a
    /// [`Pair`].
    fn positions(self) -> [usize; 2] {
        match self {
            Self::Reads => [0, 0],
            Self::Writes => [1, 1],
            Self::Trims => [2, 2],
            Self::Mixed => [0, 1],
        }
    }
}

/// An option's values for the reads and for the writes of a mixed job. A job that has one kind of
/// I/O has that kind's value twice.
pub(super) type Pair<T> = [Option<T>; 2];

/// The options of one job that have not been translated yet.
///
/// The translation calls a `take` method for each option that it understands, even if this job has
/// no use for the value, and then calls [`finish`](Self::finish). Taking an option removes it, so
/// `finish` sees exactly the options that nothing understood.
///
/// A bad value does not stop the translation. The reader records the problem and behaves as if the
/// option were not set, so that the user learns of all the problems at once.
pub(super) struct OptionReader {
    remaining: OptionMap,
    /// The place of the job's heading. Problems with the job as a whole are reported there.
    heading: Place,
    kb_base: KbBase,
    problems: Vec<Problem>,
    remarks: Remarks,
}

/// What the plan says about a job, in comments.
#[derive(Debug, Default)]
pub(super) struct Remarks {
    /// The options that do not change the workload, each as `NAME=VALUE`.
    pub ignored_options: Vec<String>,
    /// The ways in which the plan's step differs from what fio would do.
    pub warnings: Vec<String>,
}

impl OptionReader {
    pub fn new(options: OptionMap, heading: Place) -> Self {
        let mut reader = Self {
            remaining: options,
            heading,
            kb_base: KbBase::default(),
            problems: Vec::new(),
            remarks: Remarks::default(),
        };
        // `kb_base` is taken first because it changes the meaning of the job's sizes.
        reader.kb_base = reader.take("kb_base", values::parse_kb_base).unwrap_or_default();
        reader
    }

    /// Returns the job's `kb_base`, which is needed to parse its sizes.
    pub fn kb_base(&self) -> KbBase {
        self.kb_base
    }

    /// Returns every setting of an option, oldest first, without taking the option.
    pub fn peek_all(&self, name: &str) -> &[Rc<Setting>] {
        self.remaining.get(name).map_or(&[], Vec::as_slice)
    }

    /// Returns whether the option `name` is set later than the option `other`. That includes the
    /// case in which only `name` is set.
    pub fn is_set_after(&self, name: &str, other: &str) -> bool {
        // An option that is not set has the index `None`, which is less than any `Some`.
        self.remaining.get_index_of(name) > self.remaining.get_index_of(other)
    }

    /// Takes an option without looking at its value.
    pub fn discard(&mut self, name: &str) {
        self.remaining.shift_remove(name);
    }

    /// Takes an option that has no effect on this job, and makes it a comment.
    pub fn ignore(&mut self, name: &str) {
        let settings = self.remaining.shift_remove(name).unwrap_or_default();
        // Each `filename` adds to the earlier ones, whereas any other option replaces them.
        let first = if name == "filename" { 0 } else { settings.len().saturating_sub(1) };
        for setting in &settings[first..] {
            // Variables are not replaced here, so that no secret from the environment ends up in
            // a plan.
            let Setting { written_name, written_value, unset_variable, .. } = &**setting;
            self.remarks.ignored_options.push(format!("{written_name}={written_value}"));
            if let Some(variable) = unset_variable {
                self.warn(format!(
                    "The variable {variable} is not set, but the plan does not need `{name}`."
                ));
            }
        }
    }

    /// Takes an option, and parses its value as it was written. Returns `None` if the option is not
    /// set, or if `parse` refuses the value.
    pub fn take_exact<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, Complaint>,
    ) -> Option<T> {
        debug_assert!(options::is_translated(name), "`{name}` is missing from `options`");
        let setting = self.remaining.shift_remove(name)?.pop()?;
        self.parse_setting(&setting, &setting.value, parse)
    }

    /// Takes an option, and parses its value in lower case.
    pub fn take<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, Complaint>,
    ) -> Option<T> {
        self.take_exact(name, |text| parse(&text.to_lowercase()))
    }

    fn parse_setting<T>(
        &mut self,
        setting: &Setting,
        text: &str,
        parse: impl FnOnce(&str) -> Result<T, Complaint>,
    ) -> Option<T> {
        let outcome = match &setting.unset_variable {
            Some(variable) => Err(Complaint::new(format!("the variable {variable} is not set"))
                .help(format!("set it as you would for fio: {variable}=VALUE ssdrig import ..."))),
            None => parse(text),
        };
        match outcome {
            Ok(value) => Some(value),
            Err(Complaint { cause, help }) => {
                let cause = format!("`{}` cannot be imported: {cause}", setting.written_name);
                let complaint = Complaint { cause, help };
                self.problems.push(Problem { place: setting.place.clone(), complaint });
                None
            }
        }
    }

    /// Takes a boolean option, and returns whether it is on.
    pub fn take_flag(&mut self, name: &str) -> bool {
        self.take_nonzero_count(name).is_some()
    }

    /// Takes a number for which 0 means the same as not setting the option.
    pub fn take_nonzero_count(&mut self, name: &str) -> Option<u64> {
        self.take(name, values::parse_count).filter(|count| *count > 0)
    }

    /// Takes a time for which 0 means the same as not setting the option.
    pub fn take_nonzero_time(&mut self, name: &str, default_unit: Duration) -> Option<Duration> {
        let time = self.take(name, |text| values::parse_time(text, default_unit));
        time.filter(|time| !time.is_zero())
    }

    /// Takes a size or a percentage for which 0 means the same as not setting the option.
    pub fn take_size_or_percent(&mut self, name: &str) -> Option<SizeOrPercent> {
        let kb_base = self.kb_base;
        let value = self.take(name, |text| values::parse_size_or_percent(text, kb_base));
        value.filter(|value| !value.is_zero())
    }

    /// Takes an option that can have a value for each kind of I/O, as in `bs=4k,64k`. A kind that
    /// is left empty keeps its earlier value, and one that is left out gets the last value given.
    pub fn take_pair<T>(
        &mut self,
        name: &str,
        directions: Directions,
        parse: impl Fn(&str) -> Result<T, Complaint>,
    ) -> Pair<T> {
        debug_assert!(options::is_translated(name), "`{name}` is missing from `options`");
        // fio also splits a plain number at `:` and `-`. So `bs=4k-64k` is not a range.
        let separators = if matches!(name, "bsrange" | "bssplit") { "," } else { ",:-" };
        let settings = self.remaining.shift_remove(name).unwrap_or_default();
        directions.positions().map(|position| {
            for setting in settings.iter().rev() {
                let parts = values::split(&setting.value, separators);
                let part = parts[position.min(parts.len() - 1)];
                if !part.is_empty() || setting.value.is_empty() {
                    return self.parse_setting(setting, &part.to_lowercase(), &parse);
                }
            }
            None
        })
    }

    /// Takes a [`Pair`] of sizes, for which 0 means the same as not setting the option.
    pub fn take_size_pair(&mut self, name: &str, directions: Directions) -> Pair<u64> {
        let kb_base = self.kb_base;
        let sizes = self.take_pair(name, directions, |text| values::parse_size(text, kb_base));
        sizes.map(|size| size.filter(|size| *size > 0))
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.remarks.warnings.push(warning.into());
    }

    /// Records a problem with the job as a whole, such as two options that conflict. It is left out
    /// if the job has a problem already, because that may be its only cause.
    pub fn refuse_job(&mut self, cause: &str) {
        if self.problems.is_empty() {
            let complaint = Complaint::new(cause);
            self.problems.push(Problem { place: self.heading.clone(), complaint });
        }
    }

    /// Refuses each option that was not taken and that would change the workload. Returns the
    /// remarks about the job, or all of its problems if it has any.
    pub fn finish(mut self) -> Result<Remarks, Vec<Problem>> {
        for (name, settings) in self.remaining.clone() {
            let Some(setting) = settings.last() else { continue };
            if options::never_changes_workload(&name) {
                self.ignore(&name);
            } else if let Some(complaint) = complaint_about(&name, setting) {
                self.problems.push(Problem { place: setting.place.clone(), complaint });
            }
        }
        if self.problems.is_empty() { Ok(self.remarks) } else { Err(self.problems) }
    }
}

/// Says why an option that was not taken is refused, unless its value turns it off. `name` is its
/// canonical name.
fn complaint_about(name: &str, setting: &Setting) -> Option<Complaint> {
    let option = format!("`{}={}`", setting.written_name, setting.written_value);
    let reason = match options::reason_for_refusal(name) {
        Some(reason) => reason,
        // A replay takes only a few of the options that are translated for other jobs.
        None if options::is_translated(name) => "has no equivalent in a replay of `read_iolog`",
        None => {
            let complaint =
                Complaint::new(format!("{option} is not a fio option that ssdrig knows"));
            let names: Vec<&str> = options::all_names().collect();
            return Some(match nearest(name, &names) {
                Some(intended) => complaint.help(format!("did you mean `{intended}`?")),
                None => complaint,
            });
        }
    };
    if options::has_neutral_value(name, &setting.value.to_lowercase()) {
        return None;
    }
    Some(Complaint::new(format!("{option} {reason}")))
}
