//! Benchmarks of the coordinator at scale. It runs as its own process, with real gRPC and sled.
//!
//! Name `fleet`, `store`, `long` or `wide` on the command line to run only that benchmark. The
//! environment variable `AGENTS` sets the size of `fleet`, and `RUNS` sets the size of `store`.

mod agent;
mod fleet;
mod meters;
mod reads;
mod store;

const DEFAULT_AGENT_COUNT: u64 = 5000;
const DEFAULT_RUN_COUNT: u64 = 100_000;

fn count_from_env(variable: &str, default: u64) -> u64 {
    match std::env::var(variable) {
        Ok(count) => count.parse().unwrap(),
        Err(_) => default,
    }
}

fn main() {
    // `cargo bench` adds flags of its own, such as `--bench`.
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_selected = |name: &str| words.is_empty() || words.iter().any(|word| word == name);

    if is_selected("fleet") {
        // All the agents share the one worker thread, and the operator has this thread.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(fleet::measure(count_from_env("AGENTS", DEFAULT_AGENT_COUNT)));
    }
    if is_selected("long") {
        reads::measure_long_run();
    }
    if is_selected("wide") {
        reads::measure_wide_run();
    }
    if is_selected("store") {
        store::measure(count_from_env("RUNS", DEFAULT_RUN_COUNT));
    }
}
