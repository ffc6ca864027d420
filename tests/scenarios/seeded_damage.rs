//! These scenarios damage the files of a real home at random, and check the rule on damage: a
//! command either gives exactly the right output, or says what is damaged. Damage to one run costs
//! only that run.
//!
//! Each case damages a fresh copy of the home, and its number is its seed. The environment variable
//! `CASES` sets how many cases each of the two homes gets, and `FIRST_CASE` the first one's number.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_agent::local::FinishedRun;
use ssdrig_agent::spool;
use ssdrig_tests::{Home, Process, ProcessOutput, Signal, copy_folder, eventually, files_in, home};

const SECTOR_BYTES: usize = 512;

/// The commands that report on one run each. A command's second word is the run's number.
const REPORTS: [&str; 6] = [
    "report 1 --json --samples",
    "report 2 --format html",
    "report 3 --json --samples",
    "report 3 --format csv --samples",
    "report 4 --json --samples",
    "report 5 --json --samples",
];
/// This report takes as long as all the others together. So a case runs it only if run 2's samples
/// are damaged, or else one time in twenty.
const LONG_REPORT: &str = "report 2 --format csv --samples";
/// The commands that list what the store holds, and need no coordinator.
const LISTS: [&str; 3] = ["runs --json", "baseline list --json", "campaign show nightly --json"];
/// The commands that list what only a running coordinator can tell.
const LISTS_OF_A_COORDINATOR: [&str; 3] = ["token list --json", "agents --json", "drives --json"];

/// The number of the run that is still in its spool, and not yet in the store.
const SPOOLED_RUN: &str = "5";

/// The result of a check of the rule on damage. An error describes how the rule was broken.
type RuleResult<T> = Result<T, String>;

/// An intact lab's home, and what each command prints in it. Every case starts from a copy.
struct ReferenceLab {
    home: Home,
    expected_stdout: BTreeMap<&'static str, String>,
}

impl ReferenceLab {
    /// Builds the lab, whose coordinator ends by `stop_signal`, and records each command's output.
    fn new(stop_signal: Signal) -> Self {
        let home = Self::build_home(stop_signal);
        let mut lab = Self { home, expected_stdout: BTreeMap::new() };

        // The commands run in a copy, so that the home itself stays as the signal left it.
        let intact = lab.copy();
        let _coordinator = intact.start_coordinator();
        for command in [&REPORTS[..], &[LONG_REPORT], &LISTS, &LISTS_OF_A_COORDINATOR].concat() {
            let ProcessOutput { status, stdout, stderr } = intact.spawn(command).wait();
            assert_eq!(status, Some(0), "{command}: {stderr}");
            assert_eq!(stderr, "", "{command}");
            lab.expected_stdout.insert(command, stdout);
        }
        intact.run("store check", 0);
        let backup = lab.home.path("state/lab.backup");
        intact.run(&format!("backup {}", backup.display()), 0);
        lab
    }

    /// Makes a home with five runs:
    ///
    /// 1. a run on a real file;
    /// 2. a run that is long enough to have a saved timeline;
    /// 3. a replay on two drives;
    /// 4. a campaign's night;
    /// 5. a local run that was killed, and is still in its spool.
    fn build_home(stop_signal: Signal) -> Home {
        let home = home!();
        home.enroll_file("disk", "2MiB");
        home.write_plan(&["do = 'fill'"]);
        home.run("run plan.toml --drive disk", 0);
        home.write_plan(&["do = 'random-write', rate = '1 IOPS', duration = '17000s'"]);
        home.run("run plan.toml --sim textbook", 0);

        let coordinator = home.start_coordinator();
        let agent = home.start_agent("--name rig --sim textbook --sim textbook");
        let writes =
            (0..300).map(|index| format!("{} f write {} 4096\n", index * 50_000, index * 4096));
        home.write("my.log", format!("fio version 3 iolog\n{}", String::from_iter(writes)));
        home.write_plan(&["do = 'replay', trace = 'my.log'"]);
        home.run("submit plan.toml --on model=textbook --count all --wait", 0);
        home.run("baseline pin golden 3", 0);
        home.create_token("create dana --role viewer");
        home.write_campaign("model = 'textbook'");
        home.run("campaign apply nightly.toml", 0);
        home.run("campaign run nightly --wait", 0);
        agent.signal(Signal::TERM);
        agent.assert_exit(0);

        home.write_plan(&["name = 'w', do = 'random-write', rate = '10 IOPS', duration = '1h'"]);
        let local = home.spawn("run plan.toml --drive disk");
        home.await_samples(5, "w", 2);
        coordinator.signal(stop_signal);
        coordinator.wait();
        drop(local);
        // Recovering the spool ends run 5 now, so that it has the same ending in every copy.
        FinishedRun::recover(&spool::list(&home.path("state/spool")).unwrap()[0]).unwrap().unwrap();

        home
    }

    fn copy(&self) -> Home {
        let copy = home!();
        copy_folder(&self.home.path("state"), &copy.path("state"));
        copy
    }

    /// Runs the `commands` in `home`, and returns those whose output is not the expected one. Each
    /// of those must say that something is damaged, and may leave samples out but not invent any.
    fn wrong_outputs(&self, home: &Home, commands: &[&'static str]) -> RuleResult<Vec<&str>> {
        let mut wrong = Vec::new();
        for command in commands {
            let expected = &self.expected_stdout[command];
            let ended = home.spawn(command).wait();
            if ended.status == Some(0) && ended.stdout == *expected {
                continue;
            }
            if !names_damage(&ended) {
                return Err(format!("`{command}` is wrong in silence: {ended:?}"));
            }
            if command.contains("csv") {
                let expected_lines: HashSet<_> = expected.lines().collect();
                let invented = ended.stdout.lines().find(|line| !expected_lines.contains(line));
                if let Some(line) = invented {
                    return Err(format!("`{command}` shows a sample that never was: {line}"));
                }
            }
            wrong.push(*command);
        }
        Ok(wrong)
    }

    /// Checks the rule in `home`, a copy in which `files` have been damaged: first for the reports
    /// and lists, and then for a check, a backup and a repair. Returns whether anything was lost.
    fn check_rule(&self, home: &Home, files: &[PathBuf], random: &mut Random) -> RuleResult<bool> {
        let is_damaged =
            |ending: &str| files.iter().any(|file| file.to_str().unwrap().ends_with(ending));
        let mut commands = [&REPORTS[..], &LISTS].concat();
        if random.one_in(20) || is_damaged("2-0.samples") {
            commands.push(LONG_REPORT);
        }
        let coordinator = if random.one_in(3) { start_coordinator(home)? } else { None };
        if coordinator.is_some() {
            commands.extend(LISTS_OF_A_COORDINATOR);
        }
        // A coordinator that cannot read the operator's token is right to make a new one.
        if is_damaged("coordinator.toml") {
            commands.retain(|command| !command.starts_with("token"));
        }
        // A spool that has lost its end, and its receipt too, is just what a crash leaves.
        if is_damaged(".spool") && is_damaged(".receipt") {
            commands.retain(|command| !reads_spool(command));
        }

        // Only the first command meets the damage before anything has mended it, so each command
        // must be the first in some cases.
        let first = random.below(commands.len());
        commands.rotate_left(first);
        let wrong = self.wrong_outputs(home, &commands)?;
        if let [file] = files
            && let Some(command) = wrong.iter().find(|command| !may_affect(file, command))
        {
            return Err(format!("the damage changed `{command}`, which does not need that file"));
        }

        let checked = home.spawn("store check").wait();
        if !wrong.is_empty() && (checked.status == Some(0) || !names_damage(&checked)) {
            return Err(format!("`store check` misses the damage to {wrong:?}: {checked:?}"));
        }
        let backup = home.spawn("backup new.backup").wait();
        if backup.status == Some(0) && random.one_in(4) {
            let lost = self.restore(&home.path("new.backup"))?;
            if let Some(command) = lost.iter().find(|command| !wrong.contains(command)) {
                return Err(format!("a new backup has lost `{command}`"));
            }
        }
        if checked.status != Some(0) {
            let repaired = home.spawn("store repair").wait();
            if repaired.status != Some(0) {
                return Err(format!("the store cannot be repaired: {repaired:?}"));
            }
            self.check_after_repair(home, &commands, &wrong)?;
        }
        Ok(!wrong.is_empty())
    }

    /// Checks that a repair has made no command's output wrong that was right before. A repair may
    /// give up a run, and the lists then go without it, but a report of that run must still say so.
    fn check_after_repair(
        &self,
        home: &Home,
        commands: &[&'static str],
        wrong_before: &[&str],
    ) -> RuleResult<()> {
        let mut commands = commands.to_vec();
        commands
            .retain(|command| reported_run(command).is_some() || !wrong_before.contains(command));
        let wrong = self.wrong_outputs(home, &commands)?;
        let Some(command) = wrong.iter().find(|command| !wrong_before.contains(command)) else {
            return Ok(());
        };
        // A chart's saved timeline hides lost samples until a check has found them, so the repair
        // may change another report of a run that was already damaged.
        if wrong_before.iter().any(|earlier| reported_run(earlier) == reported_run(command)) {
            return Ok(());
        }
        Err(format!("the repair has changed `{command}`"))
    }

    /// Restores `backup` in a new home, and returns the reports that it has lost.
    fn restore(&self, backup: &Path) -> RuleResult<Vec<&str>> {
        let home = home!();
        let restored = home.spawn(&format!("restore {}", backup.display())).wait();
        if restored.status != Some(0) && !names_damage(&restored) {
            return Err(format!("`restore` fails without a cause: {restored:?}"));
        }
        // A restore that saved nothing has already said so.
        if !restored.stdout.contains("restored") {
            return Ok(Vec::new());
        }

        // A spool is in no backup.
        let mut reports = REPORTS.to_vec();
        reports.retain(|command| !reads_spool(command));
        let lost = self.wrong_outputs(&home, &reports)?;
        if restored.status == Some(0) && !lost.is_empty() && !backup.ends_with("new.backup") {
            return Err(format!("`restore` reports no damage, though it has lost {lost:?}"));
        }
        Ok(lost)
    }

    /// Damages one to four files in a new copy of the home, and checks the rule there. Returns
    /// whether anything was lost.
    fn run_case(&self, seed: u64) -> RuleResult<bool> {
        let home = self.copy();
        let mut random = Random::from_seed(seed);
        let file_count = [1, 1, 1, 2, 4][random.below(5)];
        let mut files = Vec::new();
        let mut descriptions = Vec::new();
        for _ in 0..file_count {
            let file = random.file_in(&home.path("state"));
            descriptions.push(format!("{}: {}", file.display(), damage_file(&file, &mut random)));
            files.push(file.strip_prefix(home.path("state")).unwrap().to_owned());
        }

        self.check_backup_and_home(&home, &files, &mut random)
            .map_err(|why| format!("case {seed}, {descriptions:?}: {why:.1500}"))
    }

    /// Checks the rule for the backup in `home`, if it is among the damaged `files`, and then for
    /// the home itself. Returns whether either has lost anything.
    fn check_backup_and_home(
        &self,
        home: &Home,
        files: &[PathBuf],
        random: &mut Random,
    ) -> RuleResult<bool> {
        let backup = home.path("state/lab.backup");
        let mut backup_has_lost = false;
        if files.iter().any(|file| file.ends_with("lab.backup")) && backup.exists() {
            backup_has_lost = !self.restore(&backup)?.is_empty();
        }
        let home_has_lost = self.check_rule(home, files, random)?;
        Ok(home_has_lost || backup_has_lost)
    }
}

/// Starts a coordinator in `home`. Returns `None` if it refuses to start, which the rule allows as
/// long as it names the damage.
fn start_coordinator(home: &Home) -> RuleResult<Option<Process>> {
    let mut coordinator = home.spawn("coordinator --listen 127.0.0.1:0");
    eventually("the coordinator", || {
        coordinator.stderr().contains("listening") || coordinator.has_ended()
    });
    if !coordinator.has_ended() {
        return Ok(Some(coordinator));
    }
    let ended = coordinator.wait();
    if names_damage(&ended) { Ok(None) } else { Err(format!("no coordinator starts: {ended:?}")) }
}

/// Returns whether a command said that something is damaged or lost. A warning that damage has cost
/// nothing does not count, because it would not explain a wrong output.
fn names_damage(ended: &ProcessOutput) -> bool {
    let lines = ended.stderr.lines().chain(ended.stdout.lines());
    let mut relevant_lines = lines.filter(|line| !line.contains("nothing is lost"));
    let words = ["damaged", "has lost", "is lost", "was lost", "is missing"];
    matches!(ended.status, Some(0 | 2..=4))
        && relevant_lines.any(|line| words.iter().any(|word| line.contains(word)))
}

/// Returns the number of the run that `command` reports on, or `None` if it is not a report.
fn reported_run(command: &str) -> Option<&str> {
    command.strip_prefix("report ")?.split(' ').next()
}

/// Returns whether the output of `command` depends on the run that is still in its spool.
fn reads_spool(command: &str) -> bool {
    reported_run(command) == Some(SPOOLED_RUN) || command.starts_with("runs")
}

/// Returns whether damage to `file` alone may change the output of `command`. The file's path is
/// relative to `SSDRIG_HOME`.
fn may_affect(file: &Path, command: &str) -> bool {
    let name = file.file_name().unwrap().to_str().unwrap();
    if name.ends_with(".samples") {
        // A file of samples is named `RUN-BAY.samples`.
        return reported_run(command) == name.split('-').next();
    }
    match file.parent().unwrap().to_str().unwrap() {
        "spool" => reads_spool(command),
        "drives" => command.starts_with("drives"),
        // A format number that seems newer makes every command refuse the store until a repair.
        "store" => name == "format",
        _ => false,
    }
}

/// The seeded source of a case's random choices.
struct Random(Xoshiro256PlusPlus);

impl Random {
    fn from_seed(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Returns a number from 0 up to but not including `end`, or 0 if `end` is 0.
    fn below(&mut self, end: usize) -> usize {
        (self.0.next_u64() % end.max(1) as u64) as usize
    }

    /// Returns true once in this many `times`, on average.
    fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// Picks a file in `folder` or below. One time in four, a file's chance is in proportion to its
    /// size. Otherwise all files are equally likely.
    fn file_in(&mut self, folder: &Path) -> PathBuf {
        let files = files_in(folder);
        let by_size = self.one_in(4);
        let weight = |path: &PathBuf| if by_size { path.metadata().unwrap().len() } else { 1 };
        let mut left = self.below(files.iter().map(weight).sum::<u64>() as usize) as u64;
        for file in files {
            if left < weight(&file) {
                return file;
            }
            left -= weight(&file);
        }
        unreachable!("the weights add up");
    }
}

/// Flips a bit of `file`, zeroes a sector of it, truncates it or deletes it. Returns a description
/// of what was done.
fn damage_file(file: &Path, random: &mut Random) -> String {
    let mut bytes = fs::read(file).unwrap();
    let offset = random.below(bytes.len());
    let description = match random.below(8) {
        0..=3 if !bytes.is_empty() => {
            bytes[offset] ^= 1 << random.below(8);
            format!("a bit is flipped at {offset}")
        }
        4 | 5 if !bytes.is_empty() => {
            bytes.chunks_mut(SECTOR_BYTES).nth(offset / SECTOR_BYTES).unwrap().fill(0);
            format!("the sector at {offset} is zeroed")
        }
        6 => {
            bytes.truncate(offset);
            format!("it is cut at {offset}")
        }
        _ => {
            fs::remove_file(file).unwrap();
            return "it is deleted".to_owned();
        }
    };
    fs::write(file, bytes).unwrap();
    description
}

/// Returns the number in the environment variable `name`, or `default` if it is not set.
fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Runs every case on a lab whose coordinator was ended by `stop_signal`.
fn assert_rule_holds(stop_signal: Signal) {
    let first = number_from_env("FIRST_CASE", 0);
    let cases = number_from_env("CASES", 120);
    let lab = ReferenceLab::new(stop_signal);

    let mut broken = Vec::new();
    let mut losses = 0;
    for seed in first..first + cases {
        match lab.run_case(seed) {
            Ok(has_lost) => losses += u64::from(has_lost),
            Err(why) => broken.push(why),
        }
    }

    println!("{cases} cases: {losses} lost something and said so, {} broke the rule", broken.len());
    assert!(broken.is_empty(), "{}", broken.join("\n\n"));
    // With enough cases, some must lose data, or the damage tested nothing. Most must lose none.
    if cases >= 100 {
        assert!((1..cases / 2).contains(&losses), "{losses} losses");
    }
}

#[test]
fn no_damage_to_a_lab_that_was_stopped_goes_unsaid() {
    assert_rule_holds(Signal::TERM);
}

#[test]
fn no_damage_to_a_lab_that_was_killed_goes_unsaid() {
    assert_rule_holds(Signal::KILL);
}

/// This scenario tests the checks above: they must notice damage that ssdrig cannot.
#[test]
fn a_planted_fault_is_caught() {
    let lab = ReferenceLab::new(Signal::TERM);
    let mut random = Random::from_seed(0);

    // These bits are a multiple of CRC-32's polynomial, so the frame's checksum still holds.
    let home = lab.copy();
    let file = "store/bays/0/3-0.samples";
    let mut bytes = home.read(&format!("state/{file}"));
    for (byte, bits) in bytes[20..].iter_mut().zip([0x4d, 0x2d, 0x3d, 0x6d, 0x08]) {
        *byte ^= bits;
    }
    home.write(&format!("state/{file}"), bytes);
    let broken = lab.check_rule(&home, &[file.into()], &mut random).unwrap_err();
    assert!(broken.contains("`report 3"), "{broken}");

    // Pruning removes runs, and no command calls that damage.
    let home = lab.copy();
    home.run("prune --older-than 1ms", 0);
    let broken = lab.check_rule(&home, &[], &mut random).unwrap_err();
    assert!(broken.contains("is wrong in silence"), "{broken}");
}
