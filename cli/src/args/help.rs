//! Lays out `ssdrig --help`, with the commands grouped by what the user is doing.
//!
//! clap can only print its subcommands as one list. So the top-level help has a template without
//! that list, and this module writes the groups. The subcommands themselves stay as they are, which
//! keeps them in the completions, the man pages and `ssdrig help COMMAND`.

/// A heading in `ssdrig --help`, and the names of the commands under it.
pub struct HelpGroup {
    pub heading: &'static str,
    pub commands: &'static [&'static str],
}

pub const GROUPS: [HelpGroup; 8] = [
    HelpGroup {
        heading: "Run a test",
        commands: &[
            "bench", "run", "check", "submit", "watch", "cancel", "rerun", "resume", "verify",
        ],
    },
    HelpGroup {
        heading: "Read results",
        commands: &["runs", "tag", "report", "compare", "dashboard"],
    },
    HelpGroup {
        heading: "Manage drives",
        commands: &[
            "scan", "enroll", "unenroll", "drives", "health", "label", "release", "reserve",
        ],
    },
    HelpGroup {
        heading: "Write plans and models",
        commands: &["plans", "models", "twin", "import", "trace", "schema"],
    },
    HelpGroup { heading: "Catch regressions", commands: &["campaign", "baseline"] },
    HelpGroup {
        heading: "Run a lab",
        commands: &["demo", "coordinator", "agent", "agents", "drain", "abandon", "token", "audit"],
    },
    HelpGroup {
        heading: "Maintain stored results",
        commands: &["backup", "restore", "prune", "store"],
    },
    HelpGroup { heading: "Set up your shell", commands: &["completions", "man"] },
];

/// The text at the end of `ssdrig --help`, and of the main man page.
pub const FOOTER: &str = "\
For a command's options, run `ssdrig help COMMAND`.

ssdrig keeps its enrolments, results and configuration in its home folder.
That is SSDRIG_HOME, or by default ~/.local/state/ssdrig.

Exit status:
  0  The run passed, or the command succeeded.
  1  A drive or a gate failed.
  2  The command line or the plan has a mistake.
  3  The run was inconclusive, or the test machine or its equipment failed.
  4  ssdrig refused, for safety or because the drive lacks a command.
  5  The run was cancelled.

Examples:
  ssdrig bench .                                         # measure this folder's drive
  ssdrig run torture --sim vertex3-120                   # test a simulated SSD
  ssdrig enroll test.img --name scratch --create 1GiB    # make a file to test
  ssdrig run torture --drive scratch --shorten 360       # run a short trial
  ssdrig report 3 --out torture.html                     # save run 3's report
  ssdrig demo                                            # try a whole lab";

/// Makes the help of `root` list its subcommands in [`GROUPS`].
pub fn with_grouped_commands(root: clap::Command) -> clap::Command {
    let heading_style = *root.get_styles().get_header();
    // The groups go in clap's `before_help` text, for two reasons. clap wraps that text to the
    // terminal's width. The man page, which has its own list of commands, leaves that text out.
    let template = format!(
        "{{about-with-newline}}\n\
         {{usage-heading}} {{usage}}\n\n\
         {{before-help}}\
         {heading_style}Options:{heading_style:#}\n\
         {{options}}{{after-help}}"
    );
    let groups = render_groups(&root);
    root.before_help(groups).help_template(template)
}

/// Renders each group as its heading, and a line for each command with that command's `about` text.
fn render_groups(root: &clap::Command) -> String {
    let heading_style = root.get_styles().get_header();
    let name_style = root.get_styles().get_literal();
    let name_lengths = root.get_subcommands().map(|command| command.get_name().len());
    let name_width = name_lengths.max().unwrap_or(0);

    let mut paragraphs = Vec::new();
    for group in GROUPS {
        let mut paragraph = format!("{heading_style}{}:{heading_style:#}", group.heading);
        for name in group.commands {
            let command = root.find_subcommand(name).expect("a group names only real commands");
            let about = command.get_about().cloned().unwrap_or_default();
            let padding = " ".repeat(name_width - name.len());
            paragraph += &format!("\n  {name_style}{name}{name_style:#}{padding}  {about}");
        }
        paragraphs.push(paragraph);
    }
    paragraphs.join("\n\n")
}
