//! The layout of a job file: each job with its own options, after those of the global sections above it.

use indexmap::IndexMap;
use ssdrig_model::text::Complaint;

use super::{Problem, options, values};

const MAX_JOBS: usize = 1000;

#[derive(Debug, Clone, Default)]
pub(super) struct Section {
    pub name: String,
    pub line: usize,
    /// By their usual names, in the order in which they were last set.
    pub options: IndexMap<String, Setting>,
}

#[derive(Debug, Clone)]
pub(super) struct Setting {
    pub line: usize,
    /// Its name as the file spells it.
    pub spelling: String,
    /// A switch with no value has `1`.
    pub value: String,
}

pub(super) fn read(text: &str, problems: &mut Vec<Problem>) -> Vec<Section> {
    let mut global = Section::default();
    let mut jobs = Vec::<Section>::new();
    let mut is_global = None;
    for (line, text) in (1..).zip(text.lines()) {
        let text = text.split([';', '#']).next().unwrap_or_default().trim();
        let mut complain =
            |cause: &str, help: &str| problems.push((line, Complaint::new(cause).help(help)));
        if let Some(rest) = text.strip_prefix('[') {
            let name = rest.trim_end_matches(']').trim();
            if name.is_empty() || !rest.ends_with(']') {
                complain("this is not a section's heading", "write it like [name]");
            }
            if !*is_global.insert(name.eq_ignore_ascii_case("global")) {
                jobs.push(Section { name: name.to_owned(), line, ..global.clone() });
            }
            if jobs.len() > MAX_JOBS {
                complain(&format!("a file has at most {MAX_JOBS} jobs"), "split it");
                return Vec::new();
            }
            continue;
        }
        let (key, value) =
            text.split_once('=').map_or((text, "1"), |(key, value)| (key.trim(), value.trim()));
        let spelling = key.to_lowercase();
        let section = if is_global == Some(true) { Some(&mut global) } else { jobs.last_mut() };
        match section {
            _ if text.is_empty() => {}
            _ if spelling.starts_with("include ") => {
                complain("`include` is not followed", "put that file's lines here")
            }
            None => complain(
                &format!("`{key}` is outside any section"),
                "start the file with [global] or a job's [name]",
            ),
            Some(section) => {
                let name = options::usual_name(&spelling).to_owned();
                let earlier = section.options.shift_remove(&name).filter(|_| name != "filename");
                let value = earlier.map_or(value.to_owned(), |it| values::over(value, &it.value));
                section.options.insert(name, Setting { line, spelling, value });
            }
        }
    }
    if jobs.is_empty() && problems.is_empty() {
        problems.push((
            1,
            Complaint::new("the file has no job").help("add a section other than [global]"),
        ));
    }
    jobs
}
