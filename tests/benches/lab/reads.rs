//! Reading very large runs: one drive for a month, and 20 drives by 10,000 steps.
//!
//! Each is a short simulated run, repeated. The month has a health check each minute, as a real drive's has.

use std::io::Read;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit};
use ssdrig_model::event::{Cell, Entry, Event};
use ssdrig_model::fixtures::{drive, ended};
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::run::Header;
use ssdrig_plan_compiler::fixtures::{finished_run, header};
use ssdrig_proto::contact::ContactFile;
use ssdrig_tests::{Home, home, web};

use crate::fleet::peak_mib;
use crate::store::{first_run, import, open};

const WORKLOAD: &str = "do = 'random-mixed', reads = '50%', queue_depth = 32";
const MEMORY_CAP_BYTES: u64 = 4 << 30;

/// The samples and the result of 100 simulated seconds of the workload.
fn real_events(home: &Home) -> (Vec<Event>, Event) {
    home.plan(&[&format!("{WORKLOAD}, duration = '100s'")]);
    home.run("run plan.toml --sim textbook", 0);
    let events = Vec::from_iter(first_run(&open(home)).1.into_iter().map(|entry| entry.event));
    let result = events.iter().find(|it| matches!(it, Event::StepEnded(..))).unwrap().clone();
    (events.into_iter().filter(|it| matches!(it, Event::Sampled(..))).collect(), result)
}

/// Stores a run of `bays` drives by `steps` steps of `seconds` each.
fn add_run(
    home: &Home,
    (samples, result): &(Vec<Event>, Event),
    bays: u32,
    steps: u32,
    seconds: u64,
) -> RunId {
    let step = format!("{{ {WORKLOAD}, duration = '{seconds}s' }},");
    let (repeat, each) = (steps.min(100), steps.div_ceil(100) as usize);
    let plan = format!("repeat = {repeat}\nstep = [{}]", step.repeat(each));
    let key = RunKey(u128::from(u64::from(steps) + seconds).to_le_bytes());
    let checkup =
        finished_run().1.into_iter().find(|it| matches!(it.event, Event::Examined(_))).unwrap();
    let step_events = |cell: Cell| {
        let checkup = checkup.event.clone();
        let second = move |number: u64| {
            let Event::Sampled(_, mut sample) = samples[number as usize % samples.len()] else {
                panic!()
            };
            let Event::Examined(mut checkup) = checkup.clone() else { panic!() };
            sample.end = Duration::from_secs(number + 1);
            (checkup.bay, checkup.elapsed) = (cell.bay, sample.end);
            [Event::Sampled(cell, sample)]
                .into_iter()
                .chain((number % 60 == 59).then_some(Event::Examined(checkup)))
        };
        let Event::StepEnded(_, mut result) = result.clone() else { panic!() };
        result.measurement.as_mut().unwrap().elapsed = Duration::from_secs(seconds);
        [Event::StepStarted(cell)]
            .into_iter()
            .chain((0..seconds).flat_map(second))
            .chain([Event::StepEnded(cell, result)])
    };
    let part_entries = |bay| {
        let steps = (0..steps).flat_map(move |step| step_events(Cell { bay, step, attempt: 1 }));
        let events = [Event::Placed(vec![drive(&format!("bay{bay}"))])].into_iter().chain(steps);
        events
            .chain([ended(ssdrig_model::event::Outcome::Passed)])
            .map(move |event| Entry { part: bay, event })
    };
    import(&open(home), Header { key, ..header(&plan, bays) }, (0..bays).flat_map(part_entries))
}

/// Fetches a path of the dashboard. Returns the seconds that it took, and its length.
fn fetch(home: &Home, origin: &str, path: &str) -> (f64, u64) {
    let token = ContactFile::in_home(&home.path("state")).last().unwrap().token;
    let began = Instant::now();
    let request =
        web::client(None).get(format!("{origin}{path}")).config().timeout_global(None).build();
    let reply = request.header("authorization", format!("Bearer {token}")).call().unwrap();
    assert_eq!(reply.status(), 200);
    let bytes =
        std::io::copy(&mut reply.into_body().into_reader().by_ref(), &mut std::io::sink()).unwrap();
    (began.elapsed().as_secs_f64(), bytes)
}

/// The peak that `wait4` gives starts from that of this process, which has stored the run. So this asks /proc.
fn print_command(home: &Home, what: &str, arguments: &str) {
    let (began, mut mib) = (Instant::now(), 0);
    let mut command = home.spawn(&format!("{arguments} --out /dev/null"));
    while !command.has_ended() {
        mib = peak_mib(&command).max(mib);
        std::thread::sleep(Duration::from_millis(1));
    }
    println!("| {what} | {:.2} | {mib} |", began.elapsed().as_secs_f64());
    command.ends_with(0);
}

fn print_page(home: &Home, what: &str, path: &str) {
    let (coordinator, origin) = home.coordinator_with_dashboard();
    let (seconds, _) = fetch(home, &origin, path);
    println!("| {what} | {seconds:.2} | {} |", peak_mib(&coordinator));
    coordinator.signal(ssdrig_tests::Signal::TERM);
    coordinator.ends_with(0);
    // The first command after a coordinator reads all of sled, and is not the one to time.
    home.run("runs", 0);
}

/// Reads `path` eight times at once, under a cap on the coordinator's address space.
fn print_eight_at_once(home: &Home, what: &str, path: &str) {
    let (coordinator, origin) = home.coordinator_with_dashboard();
    let cap = Rlimit { current: Some(MEMORY_CAP_BYTES), maximum: Some(MEMORY_CAP_BYTES) };
    rustix::process::prlimit(Pid::from_raw(coordinator.id() as i32), Resource::As, cap).unwrap();
    let (began, is_done) = (Instant::now(), AtomicBool::new(false));
    let slowest = std::thread::scope(|scope| {
        let asker = scope.spawn(|| {
            let mut slowest = 0f64;
            while !is_done.load(Relaxed) {
                slowest = slowest.max(fetch(home, &origin, "/runs").0);
                std::thread::sleep(Duration::from_millis(100));
            }
            slowest
        });
        let readers = [(); 8].map(|()| scope.spawn(|| fetch(home, &origin, path).1));
        let lengths = readers.map(|reader| reader.join());
        is_done.store(true, Relaxed);
        let lengths = lengths.map(Result::unwrap);
        assert_eq!(lengths, [lengths[0]; 8]);
        asker.join().unwrap()
    });
    let (seconds, mib) = (began.elapsed().as_secs_f64(), peak_mib(&coordinator));
    println!(
        "| {what}, eight at once (the slowest other page took {slowest:.2} s) | {seconds:.2} | {mib} |"
    );
}

pub fn measure_long() {
    let home = home!();
    let events = real_events(&home);
    println!("| read | seconds | peak MiB |\n|---|---:|---:|");
    for days in [3, 30] {
        let id = add_run(&home, &events, 1, 1, days * 86_400);
        print_command(
            &home,
            &format!("{days} days: the table"),
            &format!("report {id} --format table"),
        );
        print_command(
            &home,
            &format!("{days} days: the HTML"),
            &format!("report {id} --format html"),
        );
        print_page(&home, &format!("{days} days: the page"), &format!("/runs/{id}"));
        print_command(
            &home,
            &format!("{days} days: every sample as CSV"),
            &format!("report {id} --samples --format csv"),
        );
    }
    print_eight_at_once(&home, "30 days: the page", "/runs/3");
}

pub fn measure_wide() {
    let home = home!();
    let id = add_run(&home, &real_events(&home), 20, 10_000, 1);
    println!("| read | seconds | peak MiB |\n|---|---:|---:|");
    print_command(&home, "20 by 10,000: the JSON", &format!("report {id} --format json"));
    print_page(&home, "20 by 10,000: the dashboard's JSON", &format!("/runs/{id}/json"));
    print_eight_at_once(&home, "20 by 10,000: the dashboard's JSON", &format!("/runs/{id}/json"));
    print_eight_at_once(&home, "20 by 10,000: the page", &format!("/runs/{id}"));
}
