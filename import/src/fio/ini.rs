//! Reads the INI syntax of a job file, and the files that it includes.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use ssdrig_model::text::Complaint;

use super::job_list::{JobList, Place};

const MAX_INCLUDE_DEPTH: usize = 16;

/// Adds the jobs in `text`, which was read from `path`, to `list`. `shown_name` is the file's name
/// in messages, unless it is the file that is being imported.
pub(super) fn read(list: &mut JobList, text: &str, path: &Path, shown_name: Option<Rc<str>>) {
    list.end_section();
    read_lines(list, text, &[path.to_owned()], shown_name);
}

/// Reads the `text` of the last of `open_files`, each of which is included by the one before it.
fn read_lines(list: &mut JobList, text: &str, open_files: &[PathBuf], shown_name: Option<Rc<str>>) {
    for (line, line_text) in (1..).zip(text.lines()) {
        // A comment starts at `;` or `#`, anywhere in a line.
        let content = line_text.split([';', '#']).next().unwrap_or_default().trim();
        if content.is_empty() {
            continue;
        }
        let place = Place { file: shown_name.clone(), line: Some(line) };
        if !list.accept_line(&place) {
            return;
        }

        if let Some(heading) = content.strip_prefix('[') {
            if open_files.len() > 1 {
                list.give_up(&place, Complaint::new("fio allows no section in an included file"));
            }
            start_section(list, &place, heading);
        } else if let Some((word, name)) = content.split_once(char::is_whitespace)
            && word.eq_ignore_ascii_case("include")
        {
            // Without the included options, any other complaint about the job could be wrong.
            if let Err(complaint) = include(list, name.trim(), open_files) {
                list.give_up(&place, complaint);
            }
        } else {
            // An option with no value, such as `stonewall`, is turned on.
            let (key, value) = content.split_once('=').unwrap_or((content, "1"));
            list.set_option(&place, key.trim(), value.trim());
        }
    }
}

/// Starts a section. `heading` is the text after the opening bracket. A malformed heading still
/// starts a section, so that the options below it are checked.
fn start_section(list: &mut JobList, place: &Place, heading: &str) {
    let name = heading.trim_end_matches(']').trim();
    if name.is_empty() || !heading.ends_with(']') {
        let complaint =
            Complaint::new("this is not a valid section heading").help("write it like [name]");
        list.refuse(place, complaint);
    }
    list.start_section(place, name);
}

fn include(list: &mut JobList, name: &str, open_files: &[PathBuf]) -> Result<(), Complaint> {
    // fio looks in the current folder first, and then beside the file that has the `include`.
    let including_file = open_files.last().expect("a file is being read");
    let beside = including_file.parent().unwrap_or(Path::new("")).join(name);
    let Some(path) = [PathBuf::from(name), beside].into_iter().find(|path| path.is_file()) else {
        return Err(Complaint::new(format!("`include` cannot find the file {name}"))
            .help("put it beside the file that includes it"));
    };

    let real_path = path.canonicalize().ok();
    if open_files.iter().any(|open_file| open_file.canonicalize().ok() == real_path) {
        return Err(Complaint::new(format!("`include` goes round in a cycle, back to {name}")));
    }
    if open_files.len() > MAX_INCLUDE_DEPTH {
        return Err(Complaint::new(format!("`include` can nest at most {MAX_INCLUDE_DEPTH} deep")));
    }

    let text = (list.environment.read_file)(&path).map_err(Complaint::new)?;
    read_lines(list, &text, &[open_files, &[path]].concat(), Some(name.into()));
    Ok(())
}
