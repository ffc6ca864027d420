//! Tests of fio's command lines, as arguments and as pasted text.

use super::*;

const JOB_FILE: &str = "[my job]\nioengine=libaio\nrw=randread\nbs=16k\niodepth=8\nnorandommap";
const ARGUMENTS: &str = "--ioengine=libaio --rw=randread --bs=16k --iodepth=8 --norandommap";

fn lines_of(text: &str) -> String {
    plan_lines(&import_text(text).unwrap_or_else(|error| panic!("{text}: {error}")))
}

#[test]
fn a_pasted_command_means_what_its_job_file_does() {
    let command = format!("fio --name='my job' {ARGUMENTS}");
    for text in [
        command.clone(),
        format!("$ sudo -u root /usr/local/bin/{command}"),
        format!("# {command}"),
        format!("[root@lab ~]# taskset -c 0-3 ./{command}\n[root@lab ~]#"),
        format!("me@lab:~/fio$ time {command} 2>&1 | tee out.txt"),
        format!("#!/bin/sh\n# fio --name=old --rw=write\ncd /tmp && {command} >out 2>err # go"),
        format!("```sh\n{command} --output-format json --eta=never --minimal\n```"),
        format!("{command}\nmy job: (g=0): rw=randread\n\nRun status group 0 (all jobs):"),
        format!("--name=my\\ job {ARGUMENTS}"),
        format!("fio {ARGUMENTS} --name \"my job\""),
        command.replace(" --", " \\ \n  --"),
        command.replace(" --", " \\\n> --"),
        command.replace(" --", " \\ --"),
        command.replace(" --", "\n--"),
        command.replace(" --", " `\n--"),
        command.replace(" --", " \\\n# --rw=write \\\n--"),
        command.replace(" --", "\n# --rw=write\n--"),
        command.replace(" --", " \\ # it's so\n--"),
        format!("`{command}`"),
        format!("{command} --readonly || fio --name=b --rw=write"),
        format!("OPTS=\"{ARGUMENTS}\"\nfio --name='my job' $OPTS"),
        command.replace(" --", "\u{a0}–").replace("'my job'", "“my job”"),
        command.replace("--", "-").replace('=', " "),
        command.replace("--norandommap", "--norandom"),
        command.replace("16k", "$BS"),
        command.replace("16k", "\"${SIZE:-16k}\""),
        command.replace("=8", "=$(( 2 * 4 ))"),
        format!("DEPTH=8\n{}", command.replace("=8", "=$DEPTH")),
    ] {
        assert_eq!(lines_of(&text), lines_of(JOB_FILE), "{text}");
    }
}

#[test]
fn arguments_may_come_with_or_without_fios_name() {
    for start in ["", "fio ", "sudo fio "] {
        let mut arguments: Vec<String> =
            format!("{start}{ARGUMENTS}").split(' ').map(str::to_owned).collect();
        arguments.push("--name=my job".to_owned());
        let imported = import_arguments(&arguments, &environment()).unwrap();
        assert_eq!(plan_lines(&imported), lines_of(JOB_FILE));
    }
}

#[test]
fn each_name_starts_a_job_and_each_command_starts_afresh() {
    assert_eq!(
        lines_of("fio --bs=8k --name=a --name=b --rw=write; fio --name=c &\nfio --name=d"),
        lines_of("[a]\nbs=8k\n[b]\nbs=8k\nrw=write\n[c]\nstonewall\n[d]")
    );
}

#[test]
fn a_command_can_name_a_job_file_and_its_sections() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("both.fio");
    std::fs::write(&path, "[a]\nrw=write\n[b]\niodepth=${DEPTH}").unwrap();
    let command = format!("DEPTH=4 fio --ioengine=libaio --section=b {}", path.display());
    assert_eq!(lines_of(&command), lines_of("[b]\nioengine=libaio\niodepth=4"));
}

#[test]
fn a_command_in_a_job_files_comment_is_only_a_comment() {
    assert_eq!(lines_of(&format!("# fio --name=x --rw=write\n{JOB_FILE}")), lines_of(JOB_FILE));
}

#[test]
fn another_command_that_is_left_out_is_named() {
    let imported = import_text("sudo blkdiscard /dev/x\nfio --name=a --direct=1").unwrap();
    assert!(imported.warnings[0].contains("`blkdiscard`"), "{:?}", imported.warnings);

    let imported = import_text("fio --name=a --direct=1\nbs=8k").unwrap();
    assert!(imported.warnings[0].contains("`bs=`"), "{:?}", imported.warnings);
}

#[test]
fn a_bad_command_is_refused_with_its_cause() {
    for (text, expected) in [
        ("fio --rw=read", "add --name=NAME"),
        ("\nfio --name=a --bs=$BLOCK", "line 2: `bs` cannot be imported: the variable BLOCK"),
        ("fio --name=a --size=$(blockdev --getsize64 /dev/x)", "`size` cannot be imported"),
        ("fio --name=a rw=read", "`rw=read` is not an option"),
        ("fio --name=a --bs", "`bs`"),
        ("fio --name=a --rw=write --readonly", "`--readonly`"),
        ("bs=4k\nfor bs in 8k 64k; do fio --name=a --bs=$bs; done", "a loop over `bs`"),
        ("fio --name=a --iodepth --rw=read", "`iodepth` cannot be imported: it has no value"),
    ] {
        let error = import_text(text).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_pasted_text_gives_a_valid_plan_or_a_complaint(
        text in "fio --name=a( ?(--(bs|rw|size|name|buffer_pattern)=|[-–\"'“$(){}\\\\;&|<>#\n0-9ké]|\\$\\{BS\\})){0,12}",
    ) {
        if let Ok(imported) = import_text(&text) {
            prop_assert!(!plan(&imported.plan).steps.is_empty());
        }
    }
}
