//! Hands out one job's options as parsed values, and collects the problems with them.

use ssdrig_model::text::Complaint;

use super::ini::{OptionMap, RawOption};
use super::values::{self, KbBase, SizeOrPercent};
use super::{JobFileProblem, options};

/// Which kinds of I/O a job does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Directions {
    Reads,
    Writes,
    Mixed,
}

impl Directions {
    pub fn has_writes(self) -> bool {
        self != Self::Reads
    }
}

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
    /// The line of the job's heading. Problems with the job as a whole are reported there.
    heading_line: usize,
    kb_base: KbBase,
    problems: Vec<JobFileProblem>,
}

impl OptionReader {
    pub fn new(options: OptionMap, heading_line: usize) -> Self {
        let mut reader = Self {
            remaining: options,
            heading_line,
            kb_base: KbBase::default(),
            problems: Vec::new(),
        };
        // `kb_base` is taken first because it changes the meaning of the job's sizes.
        reader.kb_base = reader.take("kb_base", values::parse_kb_base).unwrap_or_default();
        reader
    }

    /// Returns the job's `kb_base`, which is needed to parse its sizes.
    pub fn kb_base(&self) -> KbBase {
        self.kb_base
    }

    /// Returns an option's text without taking the option.
    pub fn peek(&self, name: &str) -> Option<&str> {
        self.remaining.get(name).map(|option| option.value.as_str())
    }

    /// Returns whether the option `name` is set later than the option `other`. That includes the
    /// case in which only `name` is set.
    pub fn is_set_after(&self, name: &str, other: &str) -> bool {
        // An option that is not set has the index `None`, which is less than any `Some`.
        self.remaining.get_index_of(name) > self.remaining.get_index_of(other)
    }

    /// Takes an option whose value is free text, and keeps its letter case.
    pub fn take_text(&mut self, name: &str) -> Option<String> {
        self.remaining.shift_remove(name).map(|option| option.value)
    }

    /// Takes an option, and parses its value in lower case. Returns `None` if the option is not
    /// set, or if `parse` refuses the value.
    pub fn take<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, Complaint>,
    ) -> Option<T> {
        let option = self.remaining.shift_remove(name)?;
        match parse(&option.value.to_lowercase()) {
            Ok(value) => Some(value),
            Err(Complaint { cause, help }) => {
                let cause = format!("`{}` cannot be imported: {cause}", option.written_name);
                let complaint = Complaint { cause, help };
                self.problems.push(JobFileProblem { line: option.line, complaint });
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

    /// Takes a size or a percentage for which 0 means the same as not setting the option.
    pub fn take_size_or_percent(&mut self, name: &str) -> Option<SizeOrPercent> {
        let kb_base = self.kb_base;
        let value = self.take(name, |text| values::parse_size_or_percent(text, kb_base));
        value.filter(|value| !value.is_zero())
    }

    /// Takes an option that can have a value for reads and another for writes, as in `bs=4k,64k`.
    /// Returns the value for the job's `directions`. A mixed job needs the same value for both.
    pub fn take_for_directions<T: PartialEq>(
        &mut self,
        name: &str,
        directions: Directions,
        parse: impl Fn(&str) -> Result<T, Complaint>,
    ) -> Option<T> {
        self.take(name, |text| parse_for_directions(text, directions, parse)).flatten()
    }

    /// Takes a size that can differ between reads and writes, as
    /// [`take_for_directions`](Self::take_for_directions) does.
    pub fn take_size_for_directions(&mut self, name: &str, directions: Directions) -> Option<u64> {
        let kb_base = self.kb_base;
        self.take_for_directions(name, directions, |text| values::parse_size(text, kb_base))
    }

    /// Records a problem with the job as a whole, such as two options that conflict.
    pub fn refuse_job(&mut self, cause: &str) {
        let complaint = Complaint::new(cause);
        self.problems.push(JobFileProblem { line: self.heading_line, complaint });
    }

    /// Refuses each option that was not taken and that would change the workload.
    ///
    /// Returns the options that the plan mentions in comments, each as `NAME=VALUE`. If the job has
    /// any problem, returns all of its problems instead.
    pub fn finish(mut self) -> Result<Vec<String>, Vec<JobFileProblem>> {
        let mut ignored_options = Vec::new();
        for (name, option) in &self.remaining {
            if options::never_changes_workload(name) {
                ignored_options.push(format!("{}={}", option.written_name, option.value));
            } else if !options::has_neutral_value(name, &option.value.to_lowercase()) {
                self.problems.push(unsupported_option(name, option));
            }
        }

        if self.problems.is_empty() { Ok(ignored_options) } else { Err(self.problems) }
    }
}

/// Parses the part of a `READ,WRITE` value that applies to a job with these `directions`. Returns
/// `None` if that part is empty, which selects the option's default.
fn parse_for_directions<T: PartialEq>(
    text: &str,
    directions: Directions,
    parse: impl Fn(&str) -> Result<T, Complaint>,
) -> Result<Option<T>, Complaint> {
    let parts = values::split_directions(text);
    let parse_part = |part: Option<&str>| part.map(&parse).transpose();
    match directions {
        Directions::Reads => parse_part(parts.read),
        Directions::Writes => parse_part(parts.write),
        Directions::Mixed => {
            let for_reads = parse_part(parts.read)?;
            let for_writes = parse_part(parts.write)?;
            if for_reads != for_writes {
                return Err(Complaint::new(
                    "a mixed step needs the same value for its reads and its writes",
                ));
            }
            Ok(for_reads)
        }
    }
}

/// Describes an option that the importer does not translate. `name` is its canonical name.
fn unsupported_option(name: &str, option: &RawOption) -> JobFileProblem {
    let cause = format!(
        "`{}={}` has no equivalent in a plan, or is not a fio option",
        option.written_name, option.value
    );
    let help = match name {
        "direct" | "buffered" => {
            "ssdrig measures the drive and not the page cache; to import the rest, write direct=1"
        }
        "steadystate" | "ss" => "remove it, and put the imported step inside a `rounds` step",
        _ => "remove it to import the rest",
    };
    JobFileProblem { line: option.line, complaint: Complaint::new(cause).help(help) }
}
