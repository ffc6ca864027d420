//! Collects jobs and their options, as they are read from job files and command lines. The options'
//! values stay as text, with their variables replaced.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use indexmap::IndexMap;
use ssdrig_model::text::Complaint;

use super::{Environment, options};

const MAX_JOBS: usize = 1000;
const MAX_LINES: usize = 20_000;

/// Where something was written.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// The file, unless it is the one that is being imported.
    pub file: Option<Rc<str>>,
    /// The line's number, counted from 1. An argument of ssdrig's own command line has none.
    pub line: Option<usize>,
}

/// Something that prevents the import.
#[derive(Debug)]
pub(super) struct Problem {
    pub place: Place,
    pub complaint: Complaint,
}

/// One job, with its own options and the global ones above it.
#[derive(Debug)]
pub(super) struct JobSection {
    pub name: String,
    /// The place of the job's heading.
    pub place: Place,
    /// Whether the job is the first of a file or a command, and so waits for all earlier jobs.
    pub starts_a_batch: bool,
    pub options: OptionMap,
}

/// Every setting of each option, oldest first, by the option's canonical name. The options are in
/// the order in which they were last set.
pub(super) type OptionMap = IndexMap<String, Vec<Rc<Setting>>>;

/// One `NAME=VALUE`.
#[derive(Debug)]
pub(super) struct Setting {
    pub place: Place,
    /// The option's name as it was written, in lower case. The name may be an alias.
    pub written_name: String,
    /// The value before its variables were replaced.
    pub written_value: String,
    pub value: String,
    /// The first variable in the value that is not set.
    pub unset_variable: Option<String>,
}

/// The kind of section to which the next option belongs.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Section {
    /// No section has begun.
    None,
    Global,
    Job,
    /// fio's `--section` flag leaves this job out.
    Skipped,
}

/// The jobs that have been read so far.
pub(super) struct JobList<'a> {
    pub environment: &'a Environment,
    /// The variables that pasted commands have set, which override the environment's.
    pub shell_variables: HashMap<String, String>,
    /// The only jobs to keep. If this is empty, every job is kept.
    pub wanted_jobs: Vec<String>,
    pub warnings: Vec<String>,
    global_options: OptionMap,
    jobs: Vec<JobSection>,
    section: Section,
    next_starts_a_batch: bool,
    line_count: usize,
    problems: Vec<Problem>,
    has_given_up: bool,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.place.file {
            write!(f, "{file}, ")?;
        }
        if let Some(line) = self.place.line {
            write!(f, "line {line}: ")?;
        }
        write!(f, "{}", self.complaint)
    }
}

impl<'a> JobList<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        Self {
            environment,
            shell_variables: HashMap::new(),
            wanted_jobs: Vec::new(),
            warnings: Vec::new(),
            global_options: OptionMap::new(),
            jobs: Vec::new(),
            section: Section::None,
            next_starts_a_batch: false,
            line_count: 0,
            problems: Vec::new(),
            has_given_up: false,
        }
    }

    pub fn job_count(&self) -> usize {
        self.jobs.len()
    }

    pub fn refuse(&mut self, place: &Place, complaint: Complaint) {
        if !self.has_given_up {
            self.problems.push(Problem { place: place.clone(), complaint });
        }
    }

    /// Records a problem after which the rest of the input would only give more of the same.
    pub fn give_up(&mut self, place: &Place, complaint: Complaint) {
        self.refuse(place, complaint);
        self.has_given_up = true;
    }

    /// Counts a line or an argument, and returns whether to go on reading. The count puts a bound
    /// on files that include each other many times over.
    pub fn accept_line(&mut self, place: &Place) -> bool {
        self.line_count += 1;
        if self.line_count > MAX_LINES {
            let cause = format!("the jobs and their includes can have at most {MAX_LINES} lines");
            self.give_up(place, Complaint::new(cause).help("import them in parts"));
        }
        !self.has_given_up
    }

    /// Starts another run of fio, which knows nothing of the earlier runs' global options.
    pub fn start_command(&mut self) {
        self.global_options.clear();
        self.wanted_jobs.clear();
        self.section = Section::Global;
    }

    /// Makes the next job wait for all the jobs before it.
    pub fn start_batch(&mut self) {
        self.next_starts_a_batch = true;
    }

    /// Ends the current section, so that an option needs a new one.
    pub fn end_section(&mut self) {
        self.section = Section::None;
    }

    /// Starts a job, or a global section. As in fio, that is any whose name starts with `global`.
    pub fn start_section(&mut self, place: &Place, name: &str) {
        if name.starts_with("global") || name.eq_ignore_ascii_case("global") {
            self.section = Section::Global;
            return;
        }
        if !self.wanted_jobs.is_empty() && !self.wanted_jobs.iter().any(|wanted| wanted == name) {
            self.section = Section::Skipped;
            return;
        }
        if self.jobs.len() == MAX_JOBS {
            let cause = format!("a job file can have at most {MAX_JOBS} jobs");
            self.give_up(place, Complaint::new(cause).help("split the file"));
        }

        self.section = Section::Job;
        self.jobs.push(JobSection {
            name: self.replace_variables(name).0,
            place: place.clone(),
            starts_a_batch: std::mem::take(&mut self.next_starts_a_batch),
            options: self.global_options.clone(),
        });
    }

    /// Sets an option in the current section.
    pub fn set_option(&mut self, place: &Place, key: &str, written_value: &str) {
        let (value, unset_variable) = self.replace_variables(written_value);
        let section_options = match (self.section, self.jobs.last_mut()) {
            (Section::Global, _) => &mut self.global_options,
            (Section::Job, Some(job)) => &mut job.options,
            (Section::Skipped, _) => return,
            _ => {
                let complaint = Complaint::new(format!("`{key}` is outside any section"))
                    .help("start the file with [global] or a job's [name]");
                return self.give_up(place, complaint);
            }
        };

        // The option is removed and inserted again, which puts it at the end of the map's order.
        let written_name = key.to_lowercase();
        let name = options::canonical_name(&written_name).to_owned();
        let mut settings = section_options.shift_remove(&name).unwrap_or_default();
        settings.push(Rc::new(Setting {
            place: place.clone(),
            written_name,
            written_value: written_value.to_owned(),
            value,
            unset_variable,
        }));
        section_options.insert(name, settings);
    }

    /// Replaces each `${NAME}` and each of fio's keywords in `text`. Also returns the name of the
    /// first variable that is not set, which stays in the text.
    pub fn replace_variables(&self, text: &str) -> (String, Option<String>) {
        let mut replaced = String::new();
        let mut unset_variable = None;
        let mut rest = text;
        while let Some((before, reference)) = rest.split_once("${")
            && let Some((inside, after)) = reference.split_once('}')
        {
            // A shell lets a variable have a default, as in `${NAME:-4k}`.
            let (name, default) = match inside.split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (inside, None),
            };
            let value = self.shell_variables.get(name).or(self.environment.variables.get(name));
            replaced += before;
            match value.map(String::as_str).or(default) {
                Some(value) => replaced += value,
                None => {
                    replaced += &format!("${{{name}}}");
                    unset_variable.get_or_insert(name.to_owned());
                }
            }
            rest = after;
        }
        replaced += rest;
        (self.replace_keywords(replaced), unset_variable)
    }

    fn replace_keywords(&self, text: String) -> String {
        let replaced = text
            .replace("$pagesize", &self.environment.page_bytes.to_string())
            .replace("$mb_memory", &self.environment.memory_mib.to_string())
            .replace("$ncpus", &self.environment.cpus.to_string());

        // Arithmetic needs parentheses in fio, except in a value that has a keyword.
        let is_arithmetic = replaced.contains(['+', '-', '*', '/'])
            && replaced.chars().all(|character| "0123456789+-*/^%(). ".contains(character));
        if replaced != text && is_arithmetic { format!("({replaced})") } else { replaced }
    }

    /// Returns the jobs, the problems and the warnings. If there is no job, there is a problem.
    pub fn finish(mut self) -> (Vec<JobSection>, Vec<Problem>, Vec<String>) {
        if self.has_given_up {
            self.jobs.clear();
        }
        if self.jobs.is_empty() && self.problems.is_empty() {
            let complaint =
                Complaint::new("the file has no job").help("add a section other than [global]");
            self.refuse(&Place { file: None, line: Some(1) }, complaint);
        }
        (self.jobs, self.problems, self.warnings)
    }
}
