//! Parses the INI syntax of a job file into one section for each job. The options' values stay as
//! text.

use indexmap::IndexMap;
use ssdrig_model::text::Complaint;

use super::{JobFileProblem, options, values};

const MAX_JOBS: usize = 1000;

/// One job's section, which includes the options of the `[global]` sections above it.
#[derive(Debug)]
pub(super) struct JobSection {
    /// The name in the section's heading.
    pub name: String,
    /// The line number of the section's heading.
    pub line: usize,
    pub options: OptionMap,
}

/// Options by their canonical names, in the order in which they were last set.
pub(super) type OptionMap = IndexMap<String, RawOption>;

/// An option as the job file gives it.
#[derive(Debug, Clone)]
pub(super) struct RawOption {
    /// The number of the line that last set the option.
    pub line: usize,
    /// The option's name on that line, in lower case. The name may be an alias.
    pub written_name: String,
    /// The text after the `=`. An option with no `=`, such as `stonewall`, has the value `1`.
    pub value: String,
}

/// The sections that have been read so far.
#[derive(Default)]
struct Sections {
    global_options: OptionMap,
    jobs: Vec<JobSection>,
    /// Whether the last heading was `[global]`.
    is_in_global: bool,
}

/// Returns the jobs in `text`, and adds its syntax errors to `problems`. If the result is empty,
/// there is at least one problem.
pub(super) fn parse(text: &str, problems: &mut Vec<JobFileProblem>) -> Vec<JobSection> {
    let mut sections = Sections::default();
    for (line, line_text) in (1..).zip(text.lines()) {
        let content = strip_comment(line_text);
        if content.is_empty() {
            continue;
        }

        let outcome = match content.strip_prefix('[') {
            Some(heading) => sections.start_section(line, heading),
            None => sections.set_option(line, content),
        };
        if let Err(complaint) = outcome {
            problems.push(JobFileProblem { line, complaint });
        }

        if sections.jobs.len() > MAX_JOBS {
            let complaint = Complaint::new(format!("a job file can have at most {MAX_JOBS} jobs"))
                .help("split the file");
            problems.push(JobFileProblem { line, complaint });
            return Vec::new();
        }
    }

    if sections.jobs.is_empty() && problems.is_empty() {
        let complaint =
            Complaint::new("the file has no job").help("add a section other than [global]");
        problems.push(JobFileProblem { line: 1, complaint });
    }
    sections.jobs
}

/// Returns a line without its comment, which starts at `;` or `#`, and without outer spaces.
fn strip_comment(line_text: &str) -> &str {
    line_text.split([';', '#']).next().unwrap_or_default().trim()
}

impl Sections {
    /// Starts a section. `heading` is the text after the opening bracket.
    ///
    /// A malformed heading still starts a section, so that the options below it are checked.
    fn start_section(&mut self, line: usize, heading: &str) -> Result<(), Complaint> {
        let name = heading.trim_end_matches(']').trim();
        self.is_in_global = name.eq_ignore_ascii_case("global");
        if !self.is_in_global {
            let options = self.global_options.clone();
            self.jobs.push(JobSection { name: name.to_owned(), line, options });
        }

        if name.is_empty() || !heading.ends_with(']') {
            return Err(
                Complaint::new("this is not a valid section heading").help("write it like [name]")
            );
        }
        Ok(())
    }

    /// Sets an option in the current section. `content` is `NAME=VALUE`, or only `NAME`.
    fn set_option(&mut self, line: usize, content: &str) -> Result<(), Complaint> {
        let (key, value) = match content.split_once('=') {
            Some((key, value)) => (key.trim(), value.trim()),
            None => (content, "1"),
        };
        let written_name = key.to_lowercase();
        if written_name.starts_with("include ") {
            return Err(Complaint::new("`include` cannot be imported")
                .help("replace it with the lines of the included file"));
        }
        let Some(section_options) = self.current_options() else {
            return Err(Complaint::new(format!("`{key}` is outside any section"))
                .help("start the file with [global] or a job's [name]"));
        };

        // The earlier setting is removed first, so that inserting the new one puts the option at
        // the end of the map's order.
        let name = options::canonical_name(&written_name).to_owned();
        let value = match section_options.shift_remove(&name) {
            // A comma in a file's name does not separate a read value from a write value, so
            // `filename` is never merged with its earlier setting.
            Some(earlier) if name != "filename" => values::merge_directions(value, &earlier.value),
            _ => value.to_owned(),
        };
        section_options.insert(name, RawOption { line, written_name, value });
        Ok(())
    }

    /// Returns the options of the section that is being read, or `None` before the first heading.
    fn current_options(&mut self) -> Option<&mut OptionMap> {
        if self.is_in_global {
            return Some(&mut self.global_options);
        }
        self.jobs.last_mut().map(|job| &mut job.options)
    }
}
