//! Reads fio's command-line arguments, as its `getopt_long_only` does: an option may have one dash
//! or two, may be shortened while it stays unambiguous, and may have its value in the next word.

use std::path::Path;

use ssdrig_model::text::Complaint;

use super::job_list::{JobList, Place};
use super::shell::{Command, Program};
use super::{ini, options};

/// fio's own flags that take a value, and that have no bearing on the I/O.
const FLAGS_WITH_VALUES: &str = "\
    output output-format terse-version eta eta-interval eta-newline status-interval debug \
    alloc-size max-jobs idle-prof aux-path latency-log";

/// fio's own flags that take no value. Only `readonly` has a bearing on the I/O.
const FLAGS_WITHOUT_VALUES: &str = "\
    minimal append-terse bandwidth-log readonly warnings-fatal parse-only showcmd";

/// Adds the jobs of each fio command to `list`.
pub(super) fn read_commands(list: &mut JobList, commands: Vec<Command>) {
    let mut other_programs = Vec::new();
    let mut loop_variables = Vec::new();
    let mut follows_background_fio = false;
    let last_fio = commands.iter().rposition(Command::runs_fio);
    for (index, command) in commands.into_iter().enumerate() {
        let is_fio = matches!(command.program, Program::Fio(_));
        // Variables that are set before a program's name are only for that program.
        let earlier_variables = list.shell_variables.clone();
        for (name, value) in &command.assignments {
            let (value, unset_variable) = list.replace_variables(value);
            if unset_variable.is_none() {
                list.shell_variables.insert(name.clone(), value);
            }
        }

        match command.program {
            Program::Fio(arguments) => {
                if !follows_background_fio {
                    list.start_batch();
                }
                let place = Place { file: None, line: command.line };
                refuse_loops(list, &place, &arguments, &loop_variables);
                let arguments = split_option_lists(list, arguments);
                read_arguments(list, &place, &arguments);
                list.shell_variables = earlier_variables;
            }
            Program::Other(name) => other_programs.push(name),
            Program::Loop(variable) => {
                other_programs.push("for".to_owned());
                loop_variables.push(variable);
            }
            // Variables that no fio command follows may be options that have lost their dashes.
            Program::None if Some(index) > last_fio => {
                other_programs
                    .extend(command.assignments.iter().map(|(name, _)| format!("{name}=")));
            }
            Program::None => {}
        }
        follows_background_fio = is_fio && command.is_in_background;
    }

    if !other_programs.is_empty() {
        other_programs.truncate(5);
        list.warnings.push(format!(
            "The plan has only the fio commands, once each. It leaves out the other lines, such \
             as those that start with `{}`.",
            other_programs.join("`, `")
        ));
    }
}

/// Refuses a command whose `arguments` differ from one pass of a loop to the next.
fn refuse_loops(list: &mut JobList, place: &Place, arguments: &[String], variables: &[String]) {
    for variable in variables {
        if arguments.iter().any(|word| word.contains(&format!("${{{variable}}}"))) {
            let cause =
                format!("the command is in a loop over `{variable}`, which is not unrolled");
            let help = "import it with one value, and then give its step a `matrix`";
            list.give_up(place, Complaint::new(cause).help(help));
        }
    }
}

/// Replaces each argument that is a variable which holds options, such as `$OPTS`, with those.
fn split_option_lists(list: &JobList, arguments: Vec<String>) -> Vec<String> {
    let mut words = Vec::new();
    for argument in arguments {
        let (value, _) = list.replace_variables(&argument);
        if argument.starts_with('$') && value.trim_start().starts_with('-') {
            words.extend(value.split_whitespace().map(str::to_owned));
        } else {
            words.push(argument);
        }
    }
    words
}

fn read_arguments(list: &mut JobList, place: &Place, arguments: &[String]) {
    let mut settings = Vec::new();
    let mut job_files = Vec::new();
    let mut words = arguments.iter().map(|word| word.trim()).peekable();
    while let Some(word) = words.next() {
        let Some(option) = word.strip_prefix('-') else {
            job_files.push(word);
            continue;
        };
        let option = option.strip_prefix('-').unwrap_or(option);
        let (key, mut value) = match option.split_once('=') {
            Some((key, value)) => (full_name(key), Some(value)),
            None => (full_name(option), None),
        };
        if value.is_none() && takes_a_value(&key) {
            value = Some(words.next_if(|next| !next.starts_with('-')).unwrap_or_default());
        }
        settings.push((key, value.unwrap_or("1")));
    }

    list.start_command();
    let earlier_jobs = list.job_count();
    for (_, name) in settings.iter().filter(|(key, _)| key == "section") {
        list.wanted_jobs.push((*name).to_owned());
    }
    // The flag applies to every job, wherever it stands, so it is set as a global option.
    if settings.iter().any(|(key, _)| key == "readonly") {
        list.set_option(place, "readonly", "1");
    }
    for (key, value) in &settings {
        if !list.accept_line(place) {
            return;
        }
        // Each `--name` starts a job. The options before the first one are global.
        if key == "name" {
            list.start_section(place, value);
        } else if !key.is_empty() && !own_flags().any(|flag| flag == key) {
            list.set_option(place, key, value);
        }
    }
    for (index, name) in job_files.iter().enumerate() {
        if index > 0 {
            list.start_batch();
        }
        read_job_file(list, place, name);
    }

    if list.job_count() == earlier_jobs {
        let complaint = match list.wanted_jobs.first() {
            Some(name) => Complaint::new(format!("`--section` finds no job named `{name}`")),
            None => Complaint::new("the fio command has no job")
                .help("add --name=NAME, which fio needs too"),
        };
        list.refuse(place, complaint);
    }
}

fn read_job_file(list: &mut JobList, place: &Place, name: &str) {
    let (name, _) = list.replace_variables(name);
    let path = Path::new(&name);
    if !path.is_file() {
        let cause = format!("`{name}` is not an option, and there is no job file of that name");
        return list.give_up(place, Complaint::new(cause));
    }
    match (list.environment.read_file)(path) {
        Ok(text) => ini::read(list, &text, path, Some(name.as_str().into())),
        Err(message) => list.give_up(place, Complaint::new(message)),
    }
}

fn own_flags() -> impl Iterator<Item = &'static str> {
    [FLAGS_WITH_VALUES, FLAGS_WITHOUT_VALUES, "section"].into_iter().flat_map(str::split_whitespace)
}

/// Returns the one option whose name starts with `key`, or else `key` itself, in lower case.
fn full_name(key: &str) -> String {
    let key = key.to_lowercase();
    let mut matches: Vec<&str> = Vec::new();
    for name in options::all_names().chain(own_flags()) {
        if name == key {
            return key;
        }
        if name.starts_with(&key) && !matches.contains(&options::canonical_name(name)) {
            matches.push(options::canonical_name(name));
        }
    }
    if let [name] = matches[..] { name.to_owned() } else { key }
}

fn takes_a_value(key: &str) -> bool {
    let is_bare_flag = FLAGS_WITHOUT_VALUES.split_whitespace().any(|flag| flag == key);
    !key.is_empty() && !is_bare_flag && !options::is_switch(options::canonical_name(key))
}
