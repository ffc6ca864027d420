//! Lists of fio's option names: the aliases, and the options that the importer can ignore without
//! changing the workload.

/// Each alias of an option, with the canonical name by which the importer knows the option.
const ALIASES: [(&str, &str); 7] = [
    ("readwrite", "rw"),
    ("blocksize", "bs"),
    ("ba", "blockalign"),
    ("io_limit", "io_size"),
    ("timeout", "runtime"),
    ("wait_for_previous", "stonewall"),
    ("fileoffset", "offset"),
];

/// Options that choose or prepare fio's files. They do not apply to a plan, which runs on whichever
/// drive it is given.
const TARGET_OPTIONS: &str = "\
    filename filename_format directory unique_filename lockfile allow_file_create \
    allow_mounted_write create_on_open create_serialize create_fsync unlink unlink_each_loop \
    overwrite fallocate invalidate fadvise_hint";

/// Options that say what fio measures, prints and logs.
const OUTPUT_OPTIONS: &str = "\
    description group_reporting new_group stats clocksource gtod_reduce gtod_cpu disable_lat \
    disable_clat disable_slat disable_bw disable_bw_measurement clat_percentiles lat_percentiles \
    slat_percentiles percentile_list significant_figures unit_base unified_rw_reporting \
    disk_util bwavgtime iopsavgtime write_bw_log write_lat_log write_iops_log write_hist_log \
    write_iolog per_job_logs log_avg_msec log_hist_msec log_hist_coarseness log_max_value \
    log_window_value log_offset log_prio log_compression log_store_compressed log_unix_epoch \
    log_entries error_dump";

/// Options that change how fio submits its I/O (its threads, memory and batching), but not which
/// I/Os it submits.
const SUBMISSION_OPTIONS: &str = "\
    thread threads cmd_type cpus_allowed cpus_allowed_policy cpumask numa_cpu_nodes \
    numa_mem_policy nice mem iomem iomem_align hugepage-size fixedbufs registerfiles nonvectored \
    sqthread_poll sqthread_poll_cpu hipri userspace_reap iodepth_batch iodepth_batch_submit \
    iodepth_batch_complete iodepth_batch_complete_min iodepth_batch_complete_max";

/// Options for details of fio's random numbers, buffers, error handling and verification.
const DETAIL_OPTIONS: &str = "\
    randrepeat allrandrepeat randseed scramble_buffers buffer_compress_chunk exitall_on_error \
    softrandommap verify_fatal verify_dump verify_state_save verify_interval verify_async";

/// Options that have no equivalent in a plan, each with the one value that describes what a step
/// always does. The importer accepts that value, and refuses any other.
const NEUTRAL_VALUES: [(&str, &str); 14] = [
    ("direct", "1"),
    ("buffered", "0"),
    ("nrfiles", "1"),
    ("percentage_random", "100"),
    ("dedupe_percentage", "0"),
    ("sync", "0"),
    ("thinktime", "0"),
    ("startdelay", "0"),
    ("continue_on_error", "none"),
    ("rate_process", "linear"),
    ("rw_sequencer", "sequential"),
    ("io_submit_mode", "inline"),
    ("zonemode", "none"),
    ("exitall", "0"),
];

/// Returns the canonical name of an option, which `written_name` may be an alias of.
pub(super) fn canonical_name(written_name: &str) -> &str {
    match ALIASES.iter().find(|(alias, _)| *alias == written_name) {
        Some((_, name)) => name,
        None => written_name,
    }
}

/// Returns whether the option can be ignored at any value. Such an option becomes a comment in the
/// plan.
pub(super) fn never_changes_workload(name: &str) -> bool {
    [TARGET_OPTIONS, OUTPUT_OPTIONS, SUBMISSION_OPTIONS, DETAIL_OPTIONS]
        .iter()
        .flat_map(|list| list.split_whitespace())
        .any(|listed_name| listed_name == name)
}

/// Returns whether this value of the option asks for what a step does anyway.
pub(super) fn has_neutral_value(name: &str, value: &str) -> bool {
    NEUTRAL_VALUES.contains(&(name, value))
}
