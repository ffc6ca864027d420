//! The plans and drive models that several files of scenarios use.

use ssdrig_tests::Home;

/// Flags that make the torture plan small enough for a test file.
pub const SMALL_TORTURE_FLAGS: &str = "--shorten 3600 --set probe.bytes=16MiB";

/// A plan whose second step, `endless`, writes until the run is stopped. A scenario that wants the
/// plan to end sets `endless.duration`.
pub const ENDLESS_PLAN: &str = r#"
    [[step]]
    name = "first"
    do = "sequential-write"
    bytes = "4MiB"

    [[step]]
    name = "endless"
    do = "random-write"
    queue_depth = 2
    duration = "300d"

    [[step]]
    name = "last"
    do = "flush"
"#;

/// A plan that writes to one drive, and then to two drives together.
pub const TOGETHER_PLAN: &str = r#"
    [target]
    together = true
    count = "all"

    [[step]]
    name = "write"
    do = "sequential-write"
    queue_depth = 4
    duration = "0.5s"
    matrix = { bays = [1, 2] }
"#;

/// Writes `stalls.toml`, a model of the textbook drive that stalls once.
pub fn write_stalling_model(home: &Home, at_s: f64, duration_s: f64) {
    let model = home.run("models textbook", 0).stdout;
    let fault = format!("fault = [{{ kind = 'stall', at_s = {at_s}, duration_s = {duration_s} }}]");
    home.write("stalls.toml", format!("{fault}\n{model}"));
}

/// Returns the textbook drive with 32 MiB of capacity and 25% of spare area.
pub fn tiny_model(home: &Home) -> String {
    let model = home.run("models textbook", 0).stdout;
    model
        .replace("8_589_934_592", "33_554_432")
        .replace("write_buffer_bytes = 4_194_304", "write_buffer_bytes = 262_144")
        .replace("blocks_per_die = 551", "blocks_per_die = 40")
        .replace("pages_per_block = 256", "pages_per_block = 16")
}
