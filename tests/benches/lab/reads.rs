//! The `long` and `wide` benchmarks, which report on very large runs. The long run has one drive
//! for a month, and the wide run has 20 drives and 10,000 steps.
//!
//! Each run is made by repeating the events of a short simulated run. The long run also has a
//! health reading each minute, as a run on a real drive does.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit};
use ssdrig_model::event::{Entry, Event, Outcome, RowId};
use ssdrig_model::fixtures::{drive, ended};
use ssdrig_model::header::Header;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::measurement::Sample;
use ssdrig_plan_compiler::fixtures::{finished_run, header};
use ssdrig_proto::discovery::ConnectionFile;
use ssdrig_tests::{Home, Signal, home, web};

use crate::meters::peak_mib;
use crate::store::{open_store, read_first_run};

const WORKLOAD: &str = "do = 'random-mixed', reads = '50%', queue_depth = 32";
const MAX_ADDRESS_SPACE_BYTES: u64 = 4 << 30;
const TABLE_HEADER: &str = "| read | seconds | peak MiB |\n|---|---:|---:|";

/// The events from which each step of a large run is made.
struct StepTemplate {
    samples: Vec<Sample>,
    /// The event that ends a step, with its result.
    step_end: Event,
    /// An event that has a health reading.
    health_reading: Event,
}

/// The dimensions of a large run.
struct RunSize {
    bays: u32,
    steps: u32,
    seconds_per_step: u64,
}

impl StepTemplate {
    /// Simulates 100 seconds of the workload as run 1 of `home`, and keeps its events.
    fn simulate(home: &Home) -> Self {
        home.write_plan(&[&format!("{WORKLOAD}, duration = '100s'")]);
        home.run("run plan.toml --sim textbook", 0);

        let (_, entries) = read_first_run(&open_store(home));
        let mut samples = Vec::new();
        let mut step_end = None;
        for entry in entries {
            match entry.event {
                Event::Sampled(_, sample) => samples.push(sample),
                Event::StepEnded(..) => step_end = Some(entry.event),
                _ => {}
            }
        }

        let (_, fixture_entries) = finished_run();
        let health_reading = fixture_entries
            .into_iter()
            .map(|entry| entry.event)
            .find(|event| matches!(event, Event::HealthRead(_)));
        Self { samples, step_end: step_end.unwrap(), health_reading: health_reading.unwrap() }
    }

    /// Passes to `add_event` all the events of one step that lasts for `seconds`.
    fn generate_step(&self, row_id: RowId, seconds: u64, mut add_event: impl FnMut(Event)) {
        add_event(Event::StepStarted(row_id));

        for second in 0..seconds {
            let end = Duration::from_secs(second + 1);
            let sample = self.samples[second as usize % self.samples.len()];
            add_event(Event::Sampled(row_id, Sample { end, ..sample }));

            if second % 60 == 59 {
                let Event::HealthRead(mut reading) = self.health_reading.clone() else {
                    unreachable!()
                };
                reading.bay = row_id.bay;
                reading.elapsed = end;
                add_event(Event::HealthRead(reading));
            }
        }

        let Event::StepEnded(_, mut result) = self.step_end.clone() else { unreachable!() };
        result.measurement.as_mut().unwrap().elapsed = Duration::from_secs(seconds);
        add_event(Event::StepEnded(row_id, result));
    }
}

/// Stores a run of the given size in `home`, without running it.
fn store_large_run(home: &Home, template: &StepTemplate, size: RunSize) -> RunId {
    let RunSize { bays, steps, seconds_per_step } = size;
    let step = format!("{{ {WORKLOAD}, duration = '{seconds_per_step}s' }},");
    let repeats = steps.min(100);
    let steps_per_repeat = steps.div_ceil(100) as usize;
    let plan = format!("repeat = {repeats}\nstep = [{}]", step.repeat(steps_per_repeat));
    // The key only has to differ between the runs of one home.
    let key = RunKey(u128::from(u64::from(steps) + seconds_per_step).to_le_bytes());

    let store = open_store(home);
    let mut import = store.begin_import(Header { key, ..header(&plan, bays) }).unwrap();
    for bay in 0..bays {
        let mut add_event = |event| import.add(&Entry { part: bay, event }).unwrap();
        add_event(Event::Placed(vec![drive(&format!("bay{bay}"))]));
        for step in 0..steps {
            let row_id = RowId { bay, step, attempt: 1 };
            template.generate_step(row_id, seconds_per_step, &mut add_event);
        }
        add_event(ended(Outcome::Passed));
    }
    import.finish(None).unwrap()
}

/// How long one request to the dashboard took, and how long its response was.
struct Download {
    seconds: f64,
    bytes: u64,
}

/// Fetches `path` from the dashboard at `origin`, and discards the body.
fn download(home: &Home, origin: &str, path: &str) -> Download {
    let token = ConnectionFile::in_home(&home.path("state")).read_even_if_stale().unwrap().token;

    let began = Instant::now();
    let request =
        web::client(None).get(format!("{origin}{path}")).config().timeout_global(None).build();
    let reply = request.header("authorization", format!("Bearer {token}")).call().unwrap();
    assert_eq!(reply.status(), 200);
    let bytes = std::io::copy(&mut reply.into_body().into_reader(), &mut std::io::sink()).unwrap();
    Download { seconds: began.elapsed().as_secs_f64(), bytes }
}

/// Prints a row with the time and the peak memory of a command.
fn measure_command(home: &Home, title: &str, arguments: &str) {
    let began = Instant::now();
    let mut command = home.spawn(&format!("{arguments} --out /dev/null"));

    // The peak that `wait4` reports starts from the peak of this process, which has just stored the
    // large run. So the peak is polled from /proc instead.
    let mut mib = 0;
    while !command.has_ended() {
        mib = mib.max(peak_mib(&command));
        std::thread::sleep(Duration::from_millis(1));
    }

    println!("| {title} | {:.2} | {mib} |", began.elapsed().as_secs_f64());
    command.assert_exit(0);
}

/// Prints a row with the time of one page of the dashboard, and a new coordinator's peak memory.
fn measure_page(home: &Home, title: &str, path: &str) {
    let (coordinator, origin) = home.start_coordinator_with_dashboard();
    let seconds = download(home, &origin, path).seconds;
    println!("| {title} | {seconds:.2} | {} |", peak_mib(&coordinator));

    coordinator.signal(Signal::TERM);
    coordinator.assert_exit(0);
    // The first command after a coordinator reads all of sled, so it must not be a timed one.
    home.run("runs", 0);
}

/// Prints a row for eight simultaneous requests for `path`, with the coordinator's address space
/// limited. Meanwhile it polls the list of runs, to see whether other pages are held up.
fn measure_eight_at_once(home: &Home, title: &str, path: &str) {
    let (coordinator, origin) = home.start_coordinator_with_dashboard();
    let limit =
        Rlimit { current: Some(MAX_ADDRESS_SPACE_BYTES), maximum: Some(MAX_ADDRESS_SPACE_BYTES) };
    rustix::process::prlimit(Pid::from_raw(coordinator.id() as i32), Resource::As, limit).unwrap();

    let began = Instant::now();
    let is_done = AtomicBool::new(false);
    let slowest_s = std::thread::scope(|scope| {
        let poller = scope.spawn(|| slowest_run_list_seconds(home, &origin, &is_done));
        let readers = [(); 8].map(|()| scope.spawn(|| download(home, &origin, path).bytes));

        // The poller is stopped before a reader's panic is passed on, or the scope would never end.
        let results = readers.map(|reader| reader.join());
        is_done.store(true, Relaxed);
        let lengths = results.map(Result::unwrap);
        assert_eq!(lengths, [lengths[0]; 8]);

        poller.join().unwrap()
    });

    let seconds = began.elapsed().as_secs_f64();
    let mib = peak_mib(&coordinator);
    println!(
        "| {title}, eight at once (the slowest other page took {slowest_s:.2} s) | {seconds:.2} \
         | {mib} |"
    );
}

/// Fetches the list of runs about ten times a second until `is_done`. Returns the longest time.
fn slowest_run_list_seconds(home: &Home, origin: &str, is_done: &AtomicBool) -> f64 {
    let mut slowest_s: f64 = 0.0;
    while !is_done.load(Relaxed) {
        slowest_s = slowest_s.max(download(home, origin, "/runs").seconds);
        std::thread::sleep(Duration::from_millis(100));
    }
    slowest_s
}

/// Prints the cost of reporting on runs of 3 days and of 30 days.
pub fn measure_long_run() {
    let home = home!();
    let template = StepTemplate::simulate(&home);
    println!("{TABLE_HEADER}");

    for days in [3, 30] {
        let size = RunSize { bays: 1, steps: 1, seconds_per_step: days * 86_400 };
        let id = store_large_run(&home, &template, size);
        let title = |output: &str| format!("{days} days: {output}");

        measure_command(&home, &title("the table"), &format!("report {id} --format table"));
        measure_command(&home, &title("the HTML"), &format!("report {id} --format html"));
        measure_page(&home, &title("the page"), &format!("/runs/{id}"));
        let csv_arguments = format!("report {id} --samples --format csv");
        measure_command(&home, &title("every sample as CSV"), &csv_arguments);
    }

    // Run 1 is the template, and run 2 is the shorter run.
    measure_eight_at_once(&home, "30 days: the page", "/runs/3");
}

/// Prints the cost of reporting on a run of 20 drives and 10,000 steps.
pub fn measure_wide_run() {
    let home = home!();
    let size = RunSize { bays: 20, steps: 10_000, seconds_per_step: 1 };
    let id = store_large_run(&home, &StepTemplate::simulate(&home), size);
    let json_path = format!("/runs/{id}/json");

    println!("{TABLE_HEADER}");
    measure_command(&home, "20 by 10,000: the JSON", &format!("report {id} --format json"));
    measure_page(&home, "20 by 10,000: the dashboard's JSON", &json_path);
    measure_eight_at_once(&home, "20 by 10,000: the dashboard's JSON", &json_path);
    measure_eight_at_once(&home, "20 by 10,000: the page", &format!("/runs/{id}"));
}
