//! Finds the fio commands in text that was pasted from a terminal, a script or a web page, and
//! splits them into words as a shell would. Nothing is ever run.

use std::iter::Peekable;
use std::str::Chars;

/// Programs that run the command which follows their own arguments, and the shell's words that can
/// stand before a command.
const WRAPPERS: [&str; 15] = [
    "sudo", "doas", "time", "nohup", "env", "exec", "taskset", "numactl", "nice", "ionice", "chrt",
    "timeout", "stdbuf", "do", "then",
];

/// Commands that have no bearing on a test, and so need no warning when they are left out.
const HARMLESS_COMMANDS: [&str; 8] = ["cd", "echo", "ls", "cat", "mkdir", "rm", "set", "wait"];

/// One command of the pasted text.
#[derive(Debug, PartialEq)]
pub(super) struct Command {
    /// The number of the line on which the command starts, unless ssdrig got it as arguments.
    pub line: Option<usize>,
    /// The variables that are set at the start of the command.
    pub assignments: Vec<(String, String)>,
    pub program: Program,
    /// Whether the command ends with `&`, so that the next one does not wait for it.
    pub is_in_background: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Program {
    /// fio, with these arguments. A variable in them is written `${NAME}`.
    Fio(Vec<String>),
    /// The start of a `for` loop over this variable.
    Loop(String),
    /// Another program, which may matter to the test.
    Other(String),
    /// The command only sets variables, or runs a program that does not matter.
    None,
}

/// Returns the commands in `text`, or `None` if it is a job file or has no fio command.
pub(super) fn parse_pasted_text(text: &str) -> Option<Vec<Command>> {
    if text.lines().any(is_section_heading) {
        return None;
    }
    let mut lines = join_continued_lines(text);
    // The text may be only the arguments.
    if let Some((_, first)) = lines.first_mut()
        && plain_dashes(first).starts_with("--")
    {
        first.insert_str(0, "fio ");
    }

    // A `#` starts a comment in a script, but it is also root's prompt. It is taken for a prompt
    // only if there would otherwise be no fio command.
    for hash_is_prompt in [false, true] {
        let mut commands = Vec::new();
        for (number, line) in &lines {
            commands.extend(parse_line(*number, line, hash_is_prompt));
        }
        if commands.iter().any(Command::runs_fio) {
            return Some(commands);
        }
    }
    None
}

/// Returns the commands in `arguments`, which a real shell has already split into words.
pub(super) fn parse_arguments(arguments: &[String]) -> Vec<Command> {
    // A whole command may have been given in quotes.
    if let [only] = arguments
        && let Some(commands) = parse_pasted_text(only)
    {
        return commands;
    }
    let words: Vec<String> = arguments.iter().map(|word| plain_dashes(word)).collect();
    let mut command = Command::from_words(None, &words);
    if !command.runs_fio() {
        command.program = Program::Fio(words);
    }
    vec![command]
}

/// Whether `line` is a job file's `[heading]`, and not a prompt such as `[root@lab ~]#`.
fn is_section_heading(line: &str) -> bool {
    let Some(heading) = line.trim().strip_prefix('[') else { return false };
    let Some((name, after)) = heading.split_once(']') else { return false };
    let is_prompt = name.contains('@') && !after.is_empty();
    !is_prompt && (after.is_empty() || after.trim_start().starts_with([';', '#']))
}

/// Returns each logical line, with the number of its first physical line. The line ends stay in it,
/// because each one ends a comment.
fn join_continued_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut is_continued = false;
    for (number, line) in (1..).zip(text.lines()) {
        let mut line = line.trim();
        if line.is_empty() || line.starts_with("```") {
            continue;
        }
        // Markdown puts a command between backticks.
        if let Some(code) = line.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) {
            line = code;
        }
        // A terminal shows a continued line after a `>`. A web page may have lost the backslashes.
        if is_continued {
            line = line.strip_prefix("> ").unwrap_or(line);
        }
        let starts_with_option = plain_dashes(line.trim_start_matches(['#', ' ']))
            .strip_prefix('-')
            .is_some_and(|rest| rest.trim_start_matches('-').starts_with(char::is_alphabetic));

        // Windows continues a line with `^`, and PowerShell with a backtick.
        let content = line.strip_suffix(" `").unwrap_or(line).trim_end_matches(['\\', '^']);
        match lines.last_mut() {
            Some((_, earlier)) if is_continued || starts_with_option => {
                *earlier += &format!(" \n{content}");
            }
            _ => lines.push((number, content.to_owned())),
        }
        is_continued = content.len() < line.len();
    }
    lines
}

/// Undoes a web page's change of a leading `--` into a dash.
fn plain_dashes(word: &str) -> String {
    let rest = word.trim_start_matches(['-', '‐', '‑', '–', '—', '−']);
    let dashes = &word[..word.len() - rest.len()];
    if dashes.is_ascii() { word.to_owned() } else { format!("--{rest}") }
}

fn parse_line(number: usize, line: &str, hash_is_prompt: bool) -> Vec<Command> {
    let commands = split_commands(number, line);
    if commands.iter().any(Command::runs_fio) || (line.starts_with('#') && !hash_is_prompt) {
        return commands;
    }
    match line.split_once(['$', '#', '%', '>', '❯']) {
        Some((prompt, rest)) if !prompt.contains('=') => {
            let after_prompt = split_commands(number, rest);
            let is_sure = rest.starts_with(' ') || after_prompt.iter().any(Command::runs_fio);
            if is_sure { after_prompt } else { commands }
        }
        _ => commands,
    }
}

/// Splits a line at `;`, `&&`, `||` and `&`. Pipes, redirections and comments are left out.
fn split_commands(number: usize, line: &str) -> Vec<Command> {
    let mut commands = Vec::new();
    let mut words = Vec::new();
    let mut is_in_pipe = false;
    let mut is_fallback = false;
    let mut characters = line.chars().peekable();
    loop {
        while characters.next_if(|character| character.is_whitespace()).is_some() {}
        let Some(operator) = characters.next_if(|character| ";&|<>#".contains(*character)) else {
            if characters.peek().is_none() {
                break;
            }
            let word = plain_dashes(&read_word(&mut characters));
            // The 2 of `2>errors` belongs to the redirection.
            let is_descriptor = word.len() == 1 && characters.peek() == Some(&'>');
            if !is_in_pipe && !is_descriptor && !word.is_empty() {
                words.push(word);
            }
            continue;
        };

        let is_doubled = characters.next_if_eq(&operator).is_some();
        match operator {
            '#' => while characters.next_if(|character| *character != '\n').is_some() {},
            '<' | '>' => {
                while characters.next_if(|character| " &".contains(*character)).is_some() {}
                read_word(&mut characters);
            }
            '&' if characters.peek() == Some(&'>') => {}
            '|' if !is_doubled => {
                characters.next_if_eq(&'&');
                is_in_pipe = true;
            }
            _ => {
                let words = std::mem::take(&mut words);
                let mut command = Command::on_line(number, &words, is_fallback);
                is_fallback = operator == '|';
                command.is_in_background = operator == '&' && !is_doubled;
                commands.push(command);
                is_in_pipe = false;
            }
        }
    }
    if !words.is_empty() {
        commands.push(Command::on_line(number, &words, is_fallback));
    }
    commands
}

/// Reads one word, and removes its quotes. A web page may have made the quotes curly.
fn read_word(characters: &mut Peekable<Chars>) -> String {
    let mut word = String::new();
    let mut open_quote = None;
    while let Some(character) = characters.next_if(|character| {
        open_quote.is_some() || !(character.is_whitespace() || ";&|<>".contains(*character))
    }) {
        let character = match character {
            '“' | '”' | '„' | '″' => '"',
            '‘' | '’' | '′' => '\'',
            other => other,
        };
        match (character, open_quote) {
            ('"' | '\'', None) => open_quote = Some(character),
            _ if open_quote == Some(character) => open_quote = None,
            (_, Some('\'')) => word.push(character),
            // A backslash that stands alone is left over from lines that were joined.
            ('\\', _) if word.is_empty() && characters.peek().is_some_and(|next| *next == ' ') => {}
            ('\\', _) => word.extend(characters.next()),
            ('$', _) => word += &read_variable(characters),
            _ => word.push(character),
        }
    }
    word
}

/// Reads what follows a `$`, and returns it as a job file would have it.
fn read_variable(characters: &mut Peekable<Chars>) -> String {
    let mut text = String::new();
    if characters.peek() != Some(&'(') {
        while let Some(next) = characters.next_if(|next| next.is_alphanumeric() || *next == '_') {
            text.push(next);
        }
        let needs_no_braces = matches!(text.as_str(), "" | "pagesize" | "mb_memory" | "ncpus");
        return if needs_no_braces { format!("${text}") } else { format!("${{{text}}}") };
    }

    let mut depth = 0;
    for character in characters {
        text.push(character);
        depth += i32::from(character == '(') - i32::from(character == ')');
        if depth == 0 {
            break;
        }
    }
    match text.as_str() {
        "(nproc)" => "$ncpus".to_owned(),
        arithmetic if arithmetic.starts_with("((") => text,
        _ => format!("${text}"),
    }
}

impl Command {
    /// Makes a command of the pasted text. `is_fallback` says that it follows `||`, and so would
    /// run only after a failure.
    fn on_line(number: usize, words: &[String], is_fallback: bool) -> Self {
        let mut command = Self::from_words(Some(number), words);
        if is_fallback && command.runs_fio() {
            command.program = Program::Other("|| fio".to_owned());
        }
        command
    }

    fn from_words(line: Option<usize>, words: &[String]) -> Self {
        let mut assignments = Vec::new();
        let mut program = Program::None;
        let mut is_wrapped = false;
        for (index, word) in words.iter().enumerate() {
            let base_name = word.rsplit('/').next().unwrap_or_default().to_lowercase();
            if let Some((name, value)) = word.split_once('=')
                && name.chars().all(|character| character.is_alphanumeric() || character == '_')
            {
                assignments.push((name.to_owned(), value.to_owned()));
            } else if matches!(base_name.as_str(), "fio" | "fio.exe" | ".fio.exe" | "${fio}") {
                program = Program::Fio(words[index + 1..].to_vec());
                break;
            } else if let ("for", Some(variable)) = (word.as_str(), words.get(index + 1)) {
                program = Program::Loop(variable.clone());
                break;
            } else if WRAPPERS.contains(&base_name.as_str()) {
                is_wrapped = true;
            } else if word != "export" {
                if program == Program::None && !HARMLESS_COMMANDS.contains(&word.as_str()) {
                    program = Program::Other(word.clone());
                }
                // A wrapper's own arguments come before the program that it runs.
                let may_be_argument = word.starts_with(|first: char| !first.is_alphabetic())
                    || words[index.saturating_sub(1)].starts_with('-');
                if !is_wrapped || !may_be_argument {
                    break;
                }
            }
        }
        Self { line, assignments, program, is_in_background: false }
    }

    pub fn runs_fio(&self) -> bool {
        matches!(&self.program, Program::Fio(arguments) if !arguments.is_empty())
    }
}
