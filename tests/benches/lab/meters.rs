//! Measuring a running process's CPU time and memory, and the response times of its dashboard.

use std::fs;
use std::time::Instant;

use ssdrig_proto::discovery::ConnectionFile;
use ssdrig_tests::{Home, Process, web};

/// The unit of the times in `/proc/PID/stat`.
const CLOCK_TICKS_PER_S: f64 = 100.0;

const FETCHES_PER_PAGE: usize = 7;

/// Returns the user and system time that the process has used so far.
pub fn cpu_seconds(process: &Process) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    // The fields `utime` and `stime` are the 14th and the 15th.
    let times = stat.split(' ').skip(13).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap() / CLOCK_TICKS_PER_S).sum()
}

/// Returns the process's largest resident set size so far, or 0 once the process has ended.
pub fn peak_mib(process: &Process) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let Some(value) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) else { return 0 };
    let peak_kib: u64 = value.trim_end_matches("kB").trim().parse().unwrap_or(0);
    peak_kib / 1024
}

/// Fetches each of the dashboard's `paths` several times. Returns the median times as a line of
/// text, such as "`/` 104 ms, `/hosts` 80 ms".
pub fn time_dashboard_pages(home: &Home, paths: &[&str]) -> String {
    // The coordinator's certificate, if it uses TLS, is valid for the name `localhost`.
    let link = home.sign_in_link().replace("127.0.0.1", "localhost");
    let origin = link.split("/sign-in").next().unwrap();
    let token = ConnectionFile::in_home(&home.path("state")).read_even_if_stale().unwrap().token;
    let certificate = fs::read(home.path("state/certificate.pem")).ok();
    let client = web::client(certificate.as_deref());

    let mut medians = Vec::new();
    for path in paths {
        let mut times_ms = Vec::new();
        for _ in 0..FETCHES_PER_PAGE {
            let began = Instant::now();
            let request = client.get(format!("{origin}{path}"));
            let reply = request.header("authorization", format!("Bearer {token}")).call().unwrap();
            assert_eq!(reply.status(), 200);
            reply.into_body().into_with_config().read_to_vec().unwrap();
            times_ms.push(began.elapsed().as_millis());
        }

        times_ms.sort_unstable();
        medians.push(format!("`{path}` {} ms", times_ms[FETCHES_PER_PAGE / 2]));
    }
    medians.join(", ")
}
