//! Lists of fio's option names: the aliases, the options that are translated, those that can be
//! ignored without changing the workload, and those that are refused.

/// Each alias of an option, with the canonical name by which the importer knows the option.
const ALIASES: [(&str, &str); 17] = [
    ("readwrite", "rw"),
    ("blocksize", "bs"),
    ("blocksize_range", "bsrange"),
    ("blocksize_unaligned", "bs_unaligned"),
    ("ba", "blockalign"),
    ("io_limit", "io_size"),
    ("fill_fs", "fill_device"),
    ("nr_files", "nrfiles"),
    ("timeout", "runtime"),
    ("wait_for_previous", "stonewall"),
    ("fileoffset", "offset"),
    ("ratemin", "rate_min"),
    ("ratecycle", "rate_cycle"),
    ("ss", "steadystate"),
    ("ss_dur", "steadystate_duration"),
    ("ss_ramp", "steadystate_ramp_time"),
    ("ss_interval", "steadystate_check_interval"),
];

/// The options that some module takes from the reader.
const TRANSLATED_OPTIONS: &str = "\
    name kb_base wait_for stonewall exitall rw rwmixread rwmixwrite bs bsrange bssplit ioengine \
    iodepth iodepth_low serialize_overlap direct buffered blockalign random_distribution \
    random_generator norandommap percentage_random numjobs offset offset_increment offset_align \
    size filesize fill_device io_size number_ios loops nrfiles runtime ramp_time time_based \
    startdelay rate rate_iops rate_min rate_iops_min max_latency thinktime thinktime_blocks \
    latency_target latency_window latency_percentile latency_run steadystate steadystate_duration \
    steadystate_ramp_time buffer_compress_percentage buffer_pattern zero_buffers refill_buffers \
    sync fsync fdatasync end_fsync fsync_on_close verify do_verify verify_only verify_pattern \
    verify_backlog verify_backlog_batch read_iolog replay_no_stall continue_on_error ignore_error \
    ioscheduler rate_process prio prioclass readonly";

/// Options that choose or prepare fio's files. They do not apply to a plan, which runs on whichever
/// drive it is given.
const TARGET_OPTIONS: &str = "\
    filename filename_format filetype directory unique_filename lockfile allow_file_create \
    allow_mounted_write create_on_open create_serialize create_fsync unlink unlink_each_loop \
    overwrite fallocate invalidate fadvise_hint openfiles file_service_type replay_redirect";

/// Options that say what fio measures, prints and logs.
const OUTPUT_OPTIONS: &str = "\
    description group_reporting new_group stats clocksource gtod_reduce gtod_cpu disable_lat \
    disable_clat disable_slat disable_bw disable_bw_measurement clat_percentiles lat_percentiles \
    slat_percentiles percentile_list significant_figures unit_base unified_rw_reporting \
    disk_util bwavgtime iopsavgtime write_bw_log write_lat_log write_iops_log write_hist_log \
    write_iolog per_job_logs log_avg_msec log_hist_msec log_hist_coarseness log_max_value \
    log_window_value log_offset log_prio log_compression log_compression_cpus \
    log_store_compressed log_unix_epoch log_alternate_epoch log_alternate_epoch_clock_id \
    log_entries log_issue_time job_start_clock_id block_error_percentiles error_dump";

/// Options that change how fio submits its I/O (its threads, memory and batching), but not which
/// I/Os it submits.
const SUBMISSION_OPTIONS: &str = "\
    thread threads cmd_type cpus_allowed cpus_allowed_policy cpumask numa_cpu_nodes \
    numa_mem_policy nice mem iomem iomem_align mem_align hugepage-size lockmem uid gid fixedbufs \
    registerfiles nonvectored libaio_vectored sqthread_poll sqthread_poll_cpu hipri \
    hipri_percentage force_async userspace_reap io_submit_mode iodepth_batch \
    iodepth_batch_submit iodepth_batch_complete iodepth_batch_complete_min \
    iodepth_batch_complete_max read_iolog_chunked thinktime_spin";

/// Options with which SPDK, libblkio, xNVMe and the network engines find and set up a drive.
const ENGINE_OPTIONS: &str = "\
    spdk_conf spdk_json_conf spdk_mem spdk_single_seg spdk_rpc_listen_addr spdk_tracing \
    mem_size_mb shm_id env_context log_flags hostnqn digest_enable enable_sgl sge_size \
    enable_vmd enable_interrupts arbitration_burst low_weight medium_weight high_weight \
    wrr_priority disable_pcie_sgl_merge \
    print_qid_mappings libblkio_driver libblkio_path \
    libblkio_pre_connect_props libblkio_pre_start_props libblkio_num_entries libblkio_queue_size \
    libblkio_vectored libblkio_wait_mode libblkio_force_enable_completion_eventfd xnvme_be \
    xnvme_mem xnvme_async xnvme_sync xnvme_admin xnvme_dev_nsid xnvme_dev_subnqn xnvme_iovec \
    initiator uri clustername clientname pool rbdname busy_poll";

/// Options for details of fio's random numbers, buffers, error handling and verification, and
/// options that only qualify another one.
const DETAIL_OPTIONS: &str = "\
    randrepeat allrandrepeat randseed scramble_buffers buffer_compress_chunk exitall_on_error \
    softrandommap verify_fatal verify_dump verify_state_save verify_interval verify_offset \
    verify_async verify_async_cpus verify_write_sequence verify_header_seed verifysort \
    verifysort_nr experimental_verify rate_cycle rwmixcycle flow_id flow_sleep flow_watermark \
    steadystate_check_interval thinktime_blocks_type dedupe_mode dedupe_working_set_percentage \
    trim_verify_zero";

/// Options that are on if they are named, so that a command line's next word is never their value.
const SWITCHES: &str = "\
    norandommap time_based verify_only exitall exitall_on_error stonewall new_group thread \
    group_reporting zero_buffers refill_buffers bs_unaligned hipri fixedbufs registerfiles \
    sqthread_poll userspace_reap";

/// The options that are refused, with the reason for each family.
const REFUSED_OPTIONS: [(&str, &str); 9] = [
    (
        "zonemode zonesize zonecapacity zonerange zoneskip read_beyond_wp max_open_zones \
         job_max_open_zones ignore_zone_limits zone_reset_threshold zone_reset_frequency \
         recover_zbd_write_error zone_append initial_zone_reset",
        "needs zones, which ssdrig does not support",
    ),
    (
        "fdp fdp_pli fdp_pli_select dataplacement data_placement plids plid_select dp_scheme \
         md_per_io_size pi_act pi_chk apptag apptag_mask num_range deac write_mode verify_mode \
         readfua writefua sg_write_mode stream_id enable_wrr bit_bucket_data_len \
         libblkio_write_zeroes_on_trim atomic write_hint",
        "needs an NVMe or SCSI command that ssdrig does not send",
    ),
    (
        "priohint cmdprio cmdprio_class cmdprio_hint cmdprio_percentage \
         cmdprio_bssplit cgroup cgroup_weight cgroup_nodelete flow",
        "gives some I/O priority over the rest, which a plan cannot do",
    ),
    (
        "opendir file_append create_only pre_read sync_file_range uncached write_barrier",
        "tests a file system or the page cache, and ssdrig tests only drives",
    ),
    ("exec_prerun exec_postrun", "runs a program, which a plan can do only with a `hook` step"),
    ("verify_state_load", "checks another run's data, and a plan verifies only its own"),
    ("bs_unaligned", "gives sizes that direct I/O cannot have"),
    ("client server remote-config", "runs fio on another machine; import the job file itself"),
    (
        "bs_is_seq_rand rw_sequencer rate_ignore_thinktime thinktime_iotime \
         thinkcycles dedupe_percentage dedupe_global verify_pattern_interval trim_percentage \
         trim_backlog trim_backlog_batch replay_scale replay_align \
         replay_time_scale replay_skip merge_blktrace_file merge_blktrace_scalars \
         merge_blktrace_iters sprandom spr_num_regions spr_op exit_what nowait profile",
        "has no equivalent in a plan",
    ),
];

/// A refused option is accepted at the value that turns it off, which is `0` or one of these.
const NEUTRAL_VALUES: [(&str, &str); 10] = [
    ("zonemode", "none"),
    ("dataplacement", "none"),
    ("write_hint", "none"),
    ("write_mode", "write"),
    ("sg_write_mode", "write"),
    ("num_range", "1"),
    ("rw_sequencer", "sequential"),
    ("replay_scale", "1"),
    ("replay_time_scale", "100"),
    ("exit_what", "group"),
];

const IGNORED_OPTIONS: [&str; 5] =
    [TARGET_OPTIONS, OUTPUT_OPTIONS, SUBMISSION_OPTIONS, ENGINE_OPTIONS, DETAIL_OPTIONS];

fn is_listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed_name| listed_name == name)
}

/// Returns the name of every option that the importer knows, and of every alias.
pub(super) fn all_names() -> impl Iterator<Item = &'static str> {
    let lists = IGNORED_OPTIONS.into_iter().chain(REFUSED_OPTIONS.map(|(list, _)| list));
    let names = [TRANSLATED_OPTIONS].into_iter().chain(lists).flat_map(str::split_whitespace);
    names.chain(ALIASES.map(|(alias, _)| alias))
}

/// Returns the canonical name of an option, which `written_name` may be an alias of.
pub(super) fn canonical_name(written_name: &str) -> &str {
    match ALIASES.iter().find(|(alias, _)| *alias == written_name) {
        Some((_, name)) => name,
        None => written_name,
    }
}

pub(super) fn is_translated(name: &str) -> bool {
    is_listed(TRANSLATED_OPTIONS, name)
}

pub(super) fn is_switch(name: &str) -> bool {
    is_listed(SWITCHES, name)
}

/// Returns whether the option can be ignored at any value. Such an option becomes a comment in the
/// plan.
pub(super) fn never_changes_workload(name: &str) -> bool {
    IGNORED_OPTIONS.iter().any(|list| is_listed(list, name))
}

/// Returns why the option is refused, worded to follow its name, or `None` if it is not.
pub(super) fn reason_for_refusal(name: &str) -> Option<&'static str> {
    REFUSED_OPTIONS.iter().find(|(list, _)| is_listed(list, name)).map(|(_, reason)| *reason)
}

/// Returns whether this value of a refused option asks for what a step does anyway.
pub(super) fn has_neutral_value(name: &str, value: &str) -> bool {
    // With protection information, 0 makes the host generate it.
    (value == "0" && name != "pi_act") || NEUTRAL_VALUES.contains(&(name, value))
}
