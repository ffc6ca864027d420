//! fio's options that have no key in a plan, and the other names of those that do.

const ALIASES: [(&str, &str); 7] = [
    ("readwrite", "rw"),
    ("blocksize", "bs"),
    ("ba", "blockalign"),
    ("io_limit", "io_size"),
    ("timeout", "runtime"),
    ("wait_for_previous", "stonewall"),
    ("fileoffset", "offset"),
];

/// Those that concern only fio's output, its target, or how it goes about the same I/O.
const HARMLESS: &str = "description filename filename_format directory unique_filename lockfile allow_file_create \
    allow_mounted_write create_on_open create_serialize create_fsync unlink unlink_each_loop overwrite fallocate invalidate \
    fadvise_hint group_reporting new_group stats thread threads cmd_type cpus_allowed cpus_allowed_policy cpumask numa_cpu_nodes \
    numa_mem_policy nice mem iomem iomem_align hugepage-size clocksource gtod_reduce gtod_cpu disable_lat disable_clat \
    disable_slat disable_bw disable_bw_measurement clat_percentiles lat_percentiles slat_percentiles percentile_list \
    significant_figures unit_base unified_rw_reporting disk_util bwavgtime iopsavgtime write_bw_log write_lat_log \
    write_iops_log write_hist_log write_iolog per_job_logs log_avg_msec log_hist_msec log_hist_coarseness log_max_value \
    log_window_value log_offset log_prio log_compression log_store_compressed log_unix_epoch log_entries randrepeat \
    allrandrepeat randseed scramble_buffers buffer_compress_chunk fixedbufs registerfiles nonvectored \
    sqthread_poll sqthread_poll_cpu hipri userspace_reap iodepth_batch iodepth_batch_submit iodepth_batch_complete \
    iodepth_batch_complete_min iodepth_batch_complete_max exitall_on_error error_dump softrandommap verify_fatal \
    verify_dump verify_state_save verify_interval verify_async";

/// Those that change the workload unless they have this value.
const NEUTRAL: [(&str, &str); 14] = [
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

/// The engines that wait for each I/O, whatever the `iodepth`, and those that queue them.
pub(super) const WAITING_ENGINES: [&str; 6] = ["psync", "sync", "pvsync", "pvsync2", "vsync", "sg"];
pub(super) const QUEUEING_ENGINES: [&str; 6] =
    ["libaio", "io_uring", "io_uring_cmd", "posixaio", "windowsaio", "solarisaio"];

pub(super) fn usual_name(spelling: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == spelling).map_or(spelling, |(_, name)| name)
}

pub(super) fn is_harmless(name: &str) -> bool {
    HARMLESS.split_whitespace().any(|it| it == name)
}

pub(super) fn is_neutral(name: &str, value: &str) -> bool {
    NEUTRAL.contains(&(name, value))
}
