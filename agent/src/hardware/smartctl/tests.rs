//! Tests of the parser against made-up smartctl reports.

use proptest::prelude::*;
use serde_json::json;
use ssdrig_model::fixtures::seeded;
use ssdrig_model::health::HealthStatus;
use ssdrig_model::units::{GIB, MIB};

use super::*;

/// A SMART attribute's id, name, normalised value and raw value, in the order of smartctl's table.
type AttributeRow<'a> = (u64, &'a str, u64, u64);

fn parse_report(report: &Value) -> Health {
    parse(&report.to_string()).unwrap()
}

/// Returns smartctl's report on a SATA SSD that passes and is in the drive database.
fn ata_report(attributes: &[AttributeRow]) -> Value {
    let mut table = Vec::new();
    for (id, name, normalised, raw) in attributes {
        let raw = json!({"value": raw, "string": raw.to_string()});
        table.push(json!({"id": id, "name": name, "value": normalised, "raw": raw}));
    }
    json!({
        "in_smartctl_database": true,
        "smart_status": {"passed": true},
        "ata_smart_attributes": {"table": table},
    })
}

/// Returns the health of a SATA SSD that is in smartctl's drive database.
fn known_drive(attributes: &[AttributeRow]) -> Health {
    parse_report(&ata_report(attributes))
}

/// Returns the health of a SATA SSD that is not in smartctl's drive database.
fn unknown_drive(attributes: &[AttributeRow]) -> Health {
    let mut report = ata_report(attributes);
    report["in_smartctl_database"] = json!(false);
    parse_report(&report)
}

#[test]
fn an_attribute_is_read_in_the_unit_that_its_name_gives() {
    let written = |name, raw| known_drive(&[(241, name, 100, raw)]).host_bytes_written;
    assert_eq!(written("Total_Host_Sector_Write", 1000), Some(512_000));
    assert_eq!(written("Total_Writes_GB", 1000), Some(1000 * GIB));
    assert_eq!(written("Host_Writes_32MiB", 1000), Some(32_000 * MIB));
    assert_eq!(written("Lifetime_Writes_GiB", 1000), Some(1000 * GIB));
    assert_eq!(written("Host_Writes", 1000), None);
    assert_eq!(written("Total_LBAs_Written", 1000), None);
}

#[test]
fn a_count_that_is_too_large_for_any_other_unit_is_read_as_sectors() {
    let named_gb = known_drive(&[(241, "Total_Writes_GB", 100, 1 << 31)]);
    assert_eq!(named_gb.host_bytes_written, Some(1 << 40));
    let named_lbas = unknown_drive(&[(241, "Total_LBAs_Written", 100, 1 << 31)]);
    assert_eq!(named_lbas.host_bytes_written, Some(1 << 40));
}

#[test]
fn a_small_count_of_reads_is_in_sectors_if_the_count_of_writes_must_be() {
    let counts =
        [(241, "Total_LBAs_Written", 99, 3_000_000_000), (242, "Total_LBAs_Read", 99, 1000)];
    assert_eq!(unknown_drive(&counts).host_bytes_read, Some(512_000));
}

#[test]
fn wear_is_taken_from_the_raw_or_the_normalised_value_unless_that_is_ambiguous() {
    for (attribute, wear) in [
        ((177, "Wear_Leveling_Count", 93, 140), Some(7.0)),
        ((202, "Percent_Lifetime_Remain", 88, 12), Some(12.0)),
        ((202, "Percent_Lifetime_Used", 88, 12), Some(12.0)),
        ((231, "SSD_Life_Left", 100, 91), Some(9.0)),
        ((231, "SSD_Life_Left", 91, 0), Some(9.0)),
        ((231, "SSD_Life_Left", 9, 91), None),
        ((169, "Remaining_Lifetime_Perc", 100, 0), Some(100.0)),
        ((233, "Media_Wearout_Indicator", 1, 0), Some(100.0)),
        ((230, "Media_Wearout_Indicator", 2, 1 << 40), None),
    ] {
        assert_eq!(known_drive(&[attribute]).wear_percent(), wear, "{attribute:?}");
    }
}

#[test]
fn a_drive_that_is_not_in_the_database_has_no_wear_from_its_attributes() {
    assert_eq!(unknown_drive(&[(177, "Wear_Leveling_Count", 100, 0)]).wear_ppm, None);
}

#[test]
fn write_amplification_needs_both_of_its_counts() {
    let host = (241, "Host_Writes_32MiB", 100, 64);
    let flash = (249, "NAND_Writes_1GiB", 100, 5);
    let less_flash_than_host = (233, "Flash_Writes_GiB", 100, 1);
    assert_eq!(known_drive(&[host, flash]).write_amplification(), Some(2.5));
    assert_eq!(known_drive(&[flash]).write_amplification(), None);
    assert_eq!(known_drive(&[host, less_flash_than_host]).write_amplification(), None);

    let pages =
        [(247, "Host_Program_Page_Count", 100, 100), (248, "FTL_Program_Page_Count", 100, 50)];
    assert_eq!(known_drive(&pages).write_amplification(), Some(1.5));
}

#[test]
fn an_ata_drive_has_the_highest_of_its_counts_of_media_errors() {
    let counts = [(187, "Reported_Uncorrect", 100, 0), (198, "Offline_Uncorrectable", 100, 20)];
    assert_eq!(known_drive(&counts).media_errors, Some(20));
}

#[test]
fn an_nvme_drive_that_passes_with_media_errors_is_doubtful() {
    let health = parse_report(&json!({
        "smart_status": {"passed": true},
        "nvme_smart_health_information_log": {
            "media_errors": 3,
            "data_units_written": 2,
            "percentage_used": 1,
        },
    }));
    assert_eq!(health.status(), HealthStatus::Doubtful);
    assert_eq!(health.media_errors, Some(3));
    assert_eq!(health.host_bytes_written, Some(1_024_000));
}

#[test]
fn a_scsi_drive_that_passes_with_media_errors_is_doubtful() {
    let health = parse_report(&json!({
        "smart_status": {"passed": true},
        "scsi_error_counter_log": {
            "read": {"total_uncorrected_errors": 1},
            "write": {"total_uncorrected_errors": 2, "gigabytes_processed": "1.250"},
        },
    }));
    assert_eq!(health.status(), HealthStatus::Doubtful);
    assert_eq!(health.media_errors, Some(3));
    assert_eq!(health.host_bytes_written, Some(1_250_000_000));
}

#[test]
fn a_drive_that_smartctl_could_not_read_has_unknown_health() {
    let health = parse_report(&json!({
        "smartctl": {"messages": [{"string": "Unknown USB bridge"}]},
        "temperature": {"current": 0},
    }));
    assert_eq!(health, Health::unknown("smartctl said `Unknown USB bridge`"));
}

#[test]
fn text_that_is_not_a_smartctl_report_is_an_error() {
    for text in ["", "[]", "{}", "smartctl 7.3 2022-02-28"] {
        assert!(parse(text).unwrap_err().contains("not the output of"));
    }
}

/// These attributes count the host's writes, each in a different kind of unit.
const WRITE_COUNTERS: &[&str] = &["Host_Writes_32MiB", "Total_Writes_GB", "Total_LBAs_Written"];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_count_however_large_wraps_round_to_a_small_figure(
        name in prop::sample::select(WRITE_COUNTERS),
        raw: u64,
        normalised: u64
    ) {
        let health = known_drive(&[(241, name, 100, raw), (231, "SSD_Life_Left", normalised, raw)]);
        prop_assert!(health.host_bytes_written.is_none_or(|bytes| bytes / 512 >= raw));
        prop_assert!(health.wear_ppm <= Some(1_000_000));
    }
}

#[test]
fn reallocated_or_pending_sectors_make_a_drive_doubtful() {
    let health = |reallocated, pending| {
        known_drive(&[
            (5, "Reallocated_Sector_Ct", 90, reallocated),
            (197, "Current_Pending_Sector", 100, pending),
        ])
    };
    assert_eq!(health(70, 9).reallocated_sectors, Some(70));
    assert_eq!(health(70, 9).pending_sectors, Some(9));
    assert_eq!(health(1, 0).status(), HealthStatus::Doubtful);
    assert_eq!(health(0, 1).status(), HealthStatus::Doubtful);
    assert_eq!(health(0, 0).status(), HealthStatus::Good);
}

#[test]
fn grown_defects_make_a_scsi_drive_doubtful() {
    let health = parse_report(&json!({
        "device": {"protocol": "SCSI"},
        "smart_status": {"passed": true},
        "scsi_grown_defect_list": 41,
    }));
    assert_eq!(health.reallocated_sectors, Some(41));
    assert_eq!(health.status(), HealthStatus::Doubtful);
}

#[test]
fn a_drive_that_smartctl_fails_only_for_its_temperature_passes_with_a_warning() {
    let nvme = json!({
        "smart_status": {"passed": false},
        "nvme_smart_health_information_log": {"critical_warning": 2},
    });
    let scsi = json!({"smart_status": {"passed": false, "scsi": {"asc": 11, "ascq": 1}}});
    for report in [nvme, scsi] {
        let health = parse_report(&report);
        assert_eq!(health.passed, Some(true), "{report}");
        assert_eq!(health.temperature_warning, Some(true), "{report}");
    }
}
