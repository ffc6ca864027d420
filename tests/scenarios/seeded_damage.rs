//! The rule on damage, held against a real home that is spoiled at random: a command gives exactly
//! the right answer, or says what is damaged. Damage to one run costs only that run.
//!
//! `CASES` says how many cases each of the two homes gets, and `FIRST_CASE` where they begin.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_agent::local::Finished;
use ssdrig_agent::spool;
use ssdrig_tests::{Ended, Home, Process, Signal, copy_folder, eventually, files_in, home};

const SECTOR_BYTES: usize = 512;

/// Each of these is a run's, and its number says whose.
const REPORTS: [&str; 6] = [
    "report 1 --json --samples",
    "report 2 --format html",
    "report 3 --json --samples",
    "report 3 --format csv --samples",
    "report 4 --json --samples",
    "report 5 --json --samples",
];
/// This takes as long as all the others, so it is asked only where run 2's own files are spoiled, and at times besides.
const LONG_REPORT: &str = "report 2 --format csv --samples";
const LISTS: [&str; 3] = ["runs --json", "baseline list --json", "campaign show nightly --json"];
const LISTS_OF_A_COORDINATOR: [&str; 3] = ["token list --json", "agents --json", "drives --json"];

/// A lab's home, and what each command says of it while it is sound.
struct Specimen {
    home: Home,
    answers: BTreeMap<&'static str, (Option<i32>, String)>,
}

impl Specimen {
    /// It has a run on a real file, a run that is long enough for a saved timeline, a replay on two
    /// drives, a campaign's night, and a killed local run that is still in its spool.
    fn new(stop: Signal) -> Self {
        let home = home!();
        home.enroll_file("disk", "2MiB");
        home.plan(&["do = 'fill'"]);
        home.run("run plan.toml --drive disk", 0);
        home.plan(&["do = 'random-write', rate = '1 IOPS', duration = '17000s'"]);
        home.run("run plan.toml --sim textbook", 0);

        let coordinator = home.coordinator();
        let agent = home.agent("--name rig --sim textbook --sim textbook");
        let writes = (0..300).map(|it| format!("{} f write {} 4096\n", it * 50_000, it * 4096));
        home.write("my.log", format!("fio version 3 iolog\n{}", String::from_iter(writes)));
        home.plan(&["do = 'replay', trace = 'my.log'"]);
        home.run("submit plan.toml --on model=textbook --count all --wait", 0);
        home.run("baseline pin golden 3", 0);
        home.token("create dana --role viewer");
        home.campaign("model = 'textbook'");
        home.run("campaign apply nightly.toml", 0);
        home.run("campaign run nightly --wait", 0);
        agent.signal(Signal::TERM);
        agent.ends_with(0);

        home.plan(&["name = 'w', do = 'random-write', rate = '10 IOPS', duration = '1h'"]);
        let local = home.spawn("run plan.toml --drive disk");
        home.await_samples(5, "w", 2);
        coordinator.signal(stop);
        coordinator.wait();
        drop(local);
        // This gives it its ending now, so that every copy of the home has the same one.
        Finished::recover(&spool::list(&home.path("state/spool")).unwrap()[0]).unwrap().unwrap();

        let mut specimen = Self { home, answers: BTreeMap::new() };
        let sound = specimen.copy();
        let _coordinator = sound.coordinator();
        for command in [&REPORTS[..], &[LONG_REPORT], &LISTS, &LISTS_OF_A_COORDINATOR].concat() {
            let Ended { status, stdout, stderr } = sound.spawn(command).wait();
            assert!(status == Some(0) && stderr.is_empty(), "{command}: {stderr}");
            specimen.answers.insert(command, (status, stdout));
        }
        sound.run("store check", 0);
        let backup = specimen.home.path("state/lab.backup");
        sound.run(&format!("backup {}", backup.display()), 0);
        specimen
    }

    fn copy(&self) -> Home {
        let copy = home!();
        copy_folder(&self.home.path("state"), &copy.path("state"));
        copy
    }

    /// The commands whose answers in `home` are not the right ones, or else how one broke the rule.
    fn wrong_answers(&self, home: &Home, commands: &[&'static str]) -> Result<Vec<&str>, String> {
        let mut wrong = Vec::new();
        for command in commands {
            let (status, right) = &self.answers[command];
            let ended = home.spawn(command).wait();
            if ended.status == *status && ended.stdout == *right {
                continue;
            }
            if !names_damage(&ended) {
                return Err(format!("`{command}` is wrong in silence: {ended:?}"));
            }
            if command.contains("csv") {
                let right_samples: HashSet<_> = right.lines().collect();
                if let Some(line) = ended.stdout.lines().find(|it| !right_samples.contains(it)) {
                    return Err(format!("`{command}` shows a sample that never was: {line}"));
                }
            }
            wrong.push(*command);
        }
        Ok(wrong)
    }

    /// Holds the rule against a copy whose `files` have been spoiled. Returns whether anything was lost.
    fn examine(&self, home: &Home, files: &[PathBuf], random: &mut Random) -> Result<bool, String> {
        let is_spoiled = |end: &str| files.iter().any(|it| it.to_str().unwrap().ends_with(end));
        let mut commands = [&REPORTS[..], &LISTS].concat();
        if random.below(20) == 0 || is_spoiled("2-0.samples") {
            commands.push(LONG_REPORT);
        }
        let coordinator = if random.below(3) == 0 { start_coordinator(home)? } else { None };
        if coordinator.is_some() {
            commands.extend(LISTS_OF_A_COORDINATOR);
        }
        // A coordinator that cannot read the operator's token rightly makes a new one.
        commands.retain(|it| !(it.starts_with("token") && is_spoiled("coordinator.toml")));
        // A spool that has lost its end, and its receipt too, is just what a crash leaves.
        if is_spoiled(".spool") && is_spoiled(".receipt") {
            commands.retain(|it| run_of(it) != Some("5") && !it.starts_with("runs"));
        }
        // The first command meets the damage before anything has healed it, so each must get to be first.
        let first = random.below(commands.len());
        commands.rotate_left(first);
        let wrong = self.wrong_answers(home, &commands)?;
        if let [file] = files
            && let Some(command) = wrong.iter().find(|command| !may_cost(file, command))
        {
            return Err(format!("it has cost `{command}`, which is not that file's"));
        }

        let checked = home.spawn("store check").wait();
        if !wrong.is_empty() && (checked.status == Some(0) || !names_damage(&checked)) {
            return Err(format!("`store check` passes over {wrong:?}: {checked:?}"));
        }
        let backup = home.spawn("backup new.backup").wait();
        if backup.status == Some(0) && random.below(4) == 0 {
            let lost = self.restore(&home.path("new.backup"))?;
            if let Some(command) = lost.iter().find(|command| !wrong.contains(command)) {
                return Err(format!("its backup has lost `{command}`"));
            }
        }
        if checked.status != Some(0) {
            let repaired = home.spawn("store repair").wait();
            if repaired.status != Some(0) {
                return Err(format!("it cannot be repaired: {repaired:?}"));
            }
            self.examine_repaired(home, &commands, &wrong)?;
        }
        Ok(!wrong.is_empty())
    }

    /// A repair may give a run up, and then the lists go without it. A report of it must still say so.
    fn examine_repaired(
        &self,
        home: &Home,
        commands: &[&'static str],
        wrong_before: &[&str],
    ) -> Result<(), String> {
        let mut commands = commands.to_vec();
        commands.retain(|command| run_of(command).is_some() || !wrong_before.contains(command));
        let wrong = self.wrong_answers(home, &commands)?;
        match wrong.iter().find(|command| !wrong_before.contains(command)) {
            // A chart's saved timeline hides lost samples until a check has found them.
            Some(command) if !wrong_before.iter().any(|it| run_of(it) == run_of(command)) => {
                Err(format!("the repair has cost `{command}`"))
            }
            _ => Ok(()),
        }
    }

    /// Restores `backup` in a new home, and returns the reports that it has lost.
    fn restore(&self, backup: &Path) -> Result<Vec<&str>, String> {
        let home = home!();
        let restored = home.spawn(&format!("restore {}", backup.display())).wait();
        if restored.status != Some(0) && !names_damage(&restored) {
            return Err(format!("`restore` fails without a cause: {restored:?}"));
        }
        let mut reports = REPORTS.to_vec();
        // A spool is in no backup, and a restore that saved nothing has said so.
        reports.retain(|it| run_of(it) != Some("5") && restored.stdout.contains("restored"));
        let lost = self.wrong_answers(&home, &reports)?;
        if restored.status == Some(0) && !lost.is_empty() && !backup.ends_with("new.backup") {
            return Err(format!("`restore` calls it sound, though it has lost {lost:?}"));
        }
        Ok(lost)
    }

    /// Returns whether anything was lost.
    fn try_case(&self, seed: u64) -> Result<bool, String> {
        let (home, mut random) = (self.copy(), Random(Xoshiro256PlusPlus::seed_from_u64(seed)));
        let (mut files, mut harms) = (Vec::new(), Vec::new());
        for _ in 0..[1, 1, 1, 2, 4][random.below(5)] {
            let file = random.file_in(&home.path("state"));
            harms.push(format!("{}: {}", file.display(), spoil(&file, &mut random)));
            files.push(file.strip_prefix(home.path("state")).unwrap().to_owned());
        }
        let examine = |random: &mut Random| {
            let backup = home.path("state/lab.backup");
            let is_spoiled = files.iter().any(|it| it.ends_with("lab.backup")) && backup.exists();
            let backup_has_lost = is_spoiled && !self.restore(&backup)?.is_empty();
            Ok(self.examine(&home, &files, random)? || backup_has_lost)
        };
        examine(&mut random).map_err(|why: String| format!("case {seed}, {harms:?}: {why:.1500}"))
    }
}

/// `None` if it refuses to start, as it may if it says why.
fn start_coordinator(home: &Home) -> Result<Option<Process>, String> {
    let mut coordinator = home.spawn("coordinator --listen 127.0.0.1:0");
    eventually("the coordinator", || {
        coordinator.log().contains("listening") || coordinator.has_ended()
    });
    if !coordinator.has_ended() {
        return Ok(Some(coordinator));
    }
    let ended = coordinator.wait();
    if names_damage(&ended) { Ok(None) } else { Err(format!("no coordinator starts: {ended:?}")) }
}

/// A warning that damage has cost nothing is no excuse for a wrong answer.
fn names_damage(ended: &Ended) -> bool {
    let lines = ended.stderr.lines().chain(ended.stdout.lines());
    let mut admissions = lines.filter(|line| !line.contains("nothing is lost"));
    let words = ["damaged", "has lost", "is lost", "was lost", "is missing"];
    matches!(ended.status, Some(0 | 2..=4))
        && admissions.any(|line| words.iter().any(|word| line.contains(word)))
}

fn run_of(command: &str) -> Option<&str> {
    command.strip_prefix("report ")?.split(' ').next()
}

/// Whether damage to this one file, by its path from the home, may change a command's answer.
fn may_cost(file: &Path, command: &str) -> bool {
    let name = file.file_name().unwrap().to_str().unwrap();
    if name.ends_with(".samples") {
        return run_of(command) == name.split('-').next();
    }
    match file.parent().unwrap().to_str().unwrap() {
        "spool" => run_of(command) == Some("5") || command.starts_with("runs"),
        "drives" => command.starts_with("drives"),
        // A version that seems newer keeps everything out until a repair.
        "store" => name == "format",
        _ => false,
    }
}

struct Random(Xoshiro256PlusPlus);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        (self.0.next_u64() % end.max(1) as u64) as usize
    }

    /// One time in four every byte is as likely as another, and otherwise every file.
    fn file_in(&mut self, folder: &Path) -> PathBuf {
        let files = files_in(folder);
        let by_size = self.below(4) == 0;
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

/// Returns what it did.
fn spoil(file: &Path, random: &mut Random) -> String {
    let mut bytes = fs::read(file).unwrap();
    let offset = random.below(bytes.len());
    let harm = match random.below(8) {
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
    harm
}

fn hold_the_rule(stop: Signal) {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, cases) = (number("FIRST_CASE", 0), number("CASES", 120));
    let specimen = Specimen::new(stop);
    let (mut broken, mut losses) = (Vec::new(), 0);
    for seed in first..first + cases {
        match specimen.try_case(seed) {
            Ok(has_lost) => losses += u64::from(has_lost),
            Err(why) => broken.push(why),
        }
    }
    println!("{cases} cases: {losses} lost something and said so, {} broke the rule", broken.len());
    assert!(broken.is_empty(), "{}", broken.join("\n\n"));
    assert!(cases < 100 || (1..cases / 2).contains(&losses), "{losses} losses");
}

#[test]
fn no_damage_to_a_lab_that_was_stopped_goes_unsaid() {
    hold_the_rule(Signal::TERM);
}

#[test]
fn no_damage_to_a_lab_that_was_killed_goes_unsaid() {
    hold_the_rule(Signal::KILL);
}

#[test]
fn a_planted_fault_is_caught() {
    let specimen = Specimen::new(Signal::TERM);
    let mut random = Random(Xoshiro256PlusPlus::seed_from_u64(0));

    // These bits are a multiple of CRC-32's polynomial, so the frame's checksum still holds.
    let (home, file) = (specimen.copy(), "store/bays/0/3-0.samples");
    let mut bytes = home.read(&format!("state/{file}"));
    for (byte, bits) in bytes[20..].iter_mut().zip([0x4d, 0x2d, 0x3d, 0x6d, 0x08]) {
        *byte ^= bits;
    }
    home.write(&format!("state/{file}"), bytes);
    let broken = specimen.examine(&home, &[file.into()], &mut random).unwrap_err();
    assert!(broken.contains("`report 3"), "{broken}");

    let home = specimen.copy();
    home.run("prune --older-than 1ms", 0);
    let broken = specimen.examine(&home, &[], &mut random).unwrap_err();
    assert!(broken.contains("is wrong in silence"), "{broken}");
}
