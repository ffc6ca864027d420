//! Health from `smartctl --json`.
//!
//! Vendors give one attribute number different meanings and units. smartctl's database knows them,
//! and puts the unit in the name, so only names are trusted here. An unknown name gives no figure.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use ssdrig_model::health::Health;
use ssdrig_model::units::{GIB, MIB};

use super::nvme::DATA_UNIT_BYTES;
use crate::program;

const TIME_LIMIT: Duration = Duration::from_secs(15);

/// Stands for the drive's logical sector, as a unit.
const SECTOR: u64 = 0;

/// Each list is in order of preference. Vendors who write GB mean GiB.
const HOST_WRITES: &[(&str, u64)] = &[
    ("Host_Writes_MiB", MIB),
    ("Host_Writes_32MiB", 32 * MIB),
    ("Host_Writes_GiB", GIB),
    ("Lifetime_Writes_GiB", GIB),
    ("Lifetime_Wts_Frm_Hst_GB", GIB),
    ("Total_Writes_GiB", GIB),
    ("Total_Writes_GB", GIB),
    ("Total_Host_Sector_Write", SECTOR),
    ("Write_Sectors_Tot_Ct", SECTOR),
    ("Total_LBAs_Written", SECTOR),
];
const HOST_READS: &[(&str, u64)] = &[
    ("Host_Reads_MiB", MIB),
    ("Host_Reads_32MiB", 32 * MIB),
    ("Host_Reads_GiB", GIB),
    ("Lifetime_Reads_GiB", GIB),
    ("Lifetime_Rds_Frm_Hst_GB", GIB),
    ("Total_Reads_GiB", GIB),
    ("Total_Reads_GB", GIB),
    ("Read_Sectors_Tot_Ct", SECTOR),
    ("Total_LBAs_Read", SECTOR),
];
const FLASH_WRITES: &[(&str, u64)] = &[
    ("NAND_Writes_32MiB", 32 * MIB),
    ("Flash_Writes_32MiB", 32 * MIB),
    ("NAND_Writes_1GiB", GIB),
    ("NAND_Writes_GiB", GIB),
    ("Flash_Writes_GiB", GIB),
    ("Total_NAND_Writes_GiB", GIB),
    ("Lifetime_NAND_Prg_GiB", GIB),
    ("Lifetime_Wts_To_Flsh_GB", GIB),
    ("Flash_Writes_LBAs", SECTOR),
    ("Flash_Writes_Sectors", SECTOR),
    ("Nand_Sectors_Written", SECTOR),
    ("NAND_Writes", SECTOR),
];
const MEDIA_ERRORS: &[&str] = &[
    "Reported_Uncorrect",
    "Uncorrectable_Error_Cnt",
    "Uncorrectable_ECC_Ct",
    "Uncorrectable_ECC_Cnt",
    "Uncorrectable_Err_Ct",
    "Lifetime_UECC_Ct",
    "Offline_Uncorrectable",
    "Uncorrectable_Sector_Ct",
];
const UNSAFE_SHUTDOWNS: &[&str] =
    &["Unsafe_Shutdown_Count", "Unexpect_Power_Loss_Ct", "POR_Recovery_Count"];

/// Attributes whose normalised value counts the life that is left down from 100. Other vendors use
/// these names under other numbers, for other things.
const LIFE_LEFT_NORMALISED: &[(&str, u64)] = &[
    ("Media_Wearout_Indicator", 233),
    ("Wear_Leveling_Count", 177),
    ("Percent_Lifetime_Remain", 202),
];
/// Attributes that have it in the one value or the other, depending on the firmware.
const LIFE_LEFT: &[&str] = &[
    "SSD_Life_Left",
    "SSD_Life_Left_Perc",
    "Percent_Life_Remaining",
    "Remaining_Lifetime_Perc",
    "Lifetime_Remaining%",
    "Drive_Life_Remaining%",
    "Perc_Rated_Life_Remain",
];
const LIFE_USED: &[&str] =
    &["Percent_Lifetime_Used", "Perc_Rated_Life_Used", "Drive_Life_Used%", "Percent_Life_Used"];

/// smartctl calls attributes 241 and 242 LBAs on a drive that it does not know. In any coarser unit
/// that vendors use, a count this large would be petabytes, so it can be believed.
const SURELY_SECTORS: u64 = 100_000_000;

pub(super) fn read(node: &Path) -> Result<Health, String> {
    // A service's PATH may leave out the folders for root's programs.
    let path = std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".into())
        + ":/usr/local/sbin:/usr/sbin:/sbin";
    let mut command = Command::new("smartctl");
    command
        .env("PATH", path)
        .args(["--json", "--info", "--health", "--attributes", "--log=devstat", "--log=error"])
        .arg(node);
    // Its status is a mask of findings, and not a sign that it failed.
    let output =
        program::run(command, TIME_LIMIT, || true).map_err(|why| format!("smartctl {why}"))?;
    parse(&output.stdout)
}

/// Fails only if `json` is not smartctl's. What it could not read makes the health unknown.
pub fn parse(json: &str) -> Result<Health, String> {
    let not_ours = |why: String| format!("this is not the output of `smartctl --json`: {why}");
    let report: Value = serde_json::from_str(json).map_err(|error| not_ours(error.to_string()))?;
    if ["smartctl", "json_format_version", "smart_status"]
        .iter()
        .all(|key| report.get(key).is_none())
    {
        return Err(not_ours("it has none of its keys".to_owned()));
    }
    let health = Report(&report).health();
    if health != Health::default() {
        return Ok(health);
    }
    let message = report["smartctl"]["messages"][0]["string"].as_str();
    Ok(Health::unknown(
        message.map_or("the drive has no SMART, or its bridge hides it".to_owned(), |it| {
            format!("smartctl said `{it}`")
        }),
    ))
}

#[derive(Clone, Copy)]
struct Report<'a>(&'a Value);

impl<'a> Report<'a> {
    fn health(self) -> Health {
        let nvme = |key: &str| self.0["nvme_smart_health_information_log"][key].as_u64();
        let bytes = |units, statistic, attributes, direction: &str| {
            let scsi = self.0["scsi_error_counter_log"][direction]["gigabytes_processed"].as_str();
            (nvme(units).filter(|units| *units > 0).and_then(|it| it.checked_mul(DATA_UNIT_BYTES)))
                .or_else(|| self.bytes(attributes))
                .or_else(|| {
                    self.statistic(statistic)?.checked_mul(self.sector_bytes()).filter(|_| {
                        self.statistic(statistic) >= Some(SURELY_SECTORS) || self.is_disk()
                    })
                })
                .or_else(|| {
                    scsi?
                        .replace(',', ".")
                        .parse::<f64>()
                        .ok()
                        .filter(|it| (0.0..1e10).contains(it))
                        .map(|it| (it * 1e9).round() as u64)
                })
        };
        let scsi_errors = ["read", "write", "verify"]
            .map(|it| self.0["scsi_error_counter_log"][it]["total_uncorrected_errors"].as_u64());
        let first = |names: &[&str]| names.iter().find_map(|name| self.raw(name));
        let host_bytes_written =
            bytes("data_units_written", "Logical Sectors Written", HOST_WRITES, "write");
        let temperature = self.0["temperature"]["current"].as_i64();
        let wear_percent = nvme("percentage_used")
            .or(self.0["scsi_percentage_used_endurance_indicator"].as_u64())
            .or_else(|| self.wear_percent())
            .or_else(|| self.statistic("Percentage Used Endurance Indicator"));
        Health {
            passed: self.0["smart_status"]["passed"].as_bool(),
            host_bytes_written,
            host_bytes_read: bytes("data_units_read", "Logical Sectors Read", HOST_READS, "read"),
            media_errors: nvme("media_errors")
                .or_else(|| first(MEDIA_ERRORS))
                .or_else(|| self.statistic("Number of Reported Uncorrectable Errors"))
                .or_else(|| scsi_errors.into_iter().flatten().reduce(u64::saturating_add)),
            wear_ppm: wear_percent
                .filter(|percent| *percent <= 255)
                .map(|percent| percent * 10_000),
            spare_percent: nvme("available_spare"),
            // A drive with no sensor says 0.
            temperature_c: temperature
                .filter(|it| *it != 0)
                .or(self.0["scsi_environmental_reports"]["temperature_1"]["current"].as_i64()),
            power_on_hours: self.0["power_on_time"]["hours"].as_u64(),
            unsafe_shutdowns: nvme("unsafe_shutdowns").or_else(|| first(UNSAFE_SHUTDOWNS)),
            flash_and_host_writes: self
                .programmed_pages()
                .or_else(|| self.bytes(FLASH_WRITES).zip(host_bytes_written)),
            unknown_because: None,
        }
    }

    fn is_known(self) -> bool {
        self.0["in_smartctl_database"] != false
    }

    fn is_disk(self) -> bool {
        self.0["rotation_rate"].as_u64() > Some(0)
    }

    fn sector_bytes(self) -> u64 {
        self.0["logical_block_size"].as_u64().unwrap_or(512)
    }

    fn attribute(self, name: &str) -> Option<&'a Value> {
        self.0["ata_smart_attributes"]["table"].as_array()?.iter().find(|it| it["name"] == name)
    }

    /// A raw value may pack several numbers. Its text begins with the one that the name is about.
    fn raw(self, name: &str) -> Option<u64> {
        let raw = &self.attribute(name)?["raw"];
        match raw["string"].as_str().and_then(|text| text.split([' ', '/']).next()?.parse().ok()) {
            None => raw["value"].as_u64(),
            first => first,
        }
    }

    /// One of the Device Statistics, which the standard defines, and which not all drives keep.
    fn statistic(self, name: &str) -> Option<u64> {
        let pages = self.0["ata_device_statistics"]["pages"].as_array()?;
        let mut all = pages.iter().filter_map(|page| page["table"].as_array()).flatten();
        all.find(|it| it["name"] == name && it["flags"]["valid"] != false)?["value"].as_u64()
    }

    fn bytes(self, names: &[(&str, u64)]) -> Option<u64> {
        let (count, unit) = names.iter().find_map(|(name, unit)| Some((self.raw(name)?, *unit)))?;
        match unit {
            SECTOR if !self.is_known() && !self.is_disk() && count < SURELY_SECTORS => None,
            SECTOR => count.checked_mul(self.sector_bytes()),
            unit => count.checked_mul(unit),
        }
    }

    /// Micron counts the pages that it programs for the host, and those that it programs for itself.
    fn programmed_pages(self) -> Option<(u64, u64)> {
        let host = self.raw("Host_Program_Page_Count")?;
        let own =
            self.raw("FTL_Program_Page_Count").or_else(|| self.raw("Bckgnd_Program_Page_Cnt"))?;
        Some((host.checked_add(own)?, host))
    }

    fn wear_percent(self) -> Option<u64> {
        let normalised = |name: &str| self.attribute(name)?["value"].as_u64();
        let in_either = |name: &&str| match (normalised(name)?, self.raw(name)?) {
            (left, raw) if raw == left || !(2..=100).contains(&raw) => Some(left),
            (100, left) => Some(left),
            _ => None,
        };
        let in_normalised = |(name, id): &(&str, u64)| {
            normalised(name).filter(|_| self.attribute(name).is_some_and(|it| it["id"] == *id))
        };
        let left = || {
            LIFE_LEFT
                .iter()
                .find_map(in_either)
                .or_else(|| LIFE_LEFT_NORMALISED.iter().find_map(in_normalised))
        };
        LIFE_USED
            .iter()
            .find_map(|name| self.raw(name))
            .or_else(|| 100u64.checked_sub(left()?))
            .filter(|_| self.is_known())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use ssdrig_model::fixtures::seeded;
    use ssdrig_model::health::Standing;

    use super::*;

    /// A SATA SSD's report. Each attribute is its number, name, normalised value and raw value.
    fn ata(is_known: bool, attributes: &[(u64, &str, u64, u64)]) -> Health {
        let row = |(id, name, value, raw): &(u64, &str, u64, u64)| json!({"id": id, "name": name, "value": value, "raw": {"value": raw, "string": raw.to_string()}});
        let table: Value = attributes.iter().map(row).collect();
        parse(&json!({"in_smartctl_database": is_known, "smart_status": {"passed": true}, "ata_smart_attributes": {"table": table}}).to_string()).unwrap()
    }

    #[test]
    fn one_attribute_number_is_read_in_the_unit_of_its_name() {
        let written =
            |is_known, name, raw| ata(is_known, &[(241, name, 100, raw)]).host_bytes_written;
        assert_eq!(written(true, "Total_LBAs_Written", 1000), Some(512_000));
        assert_eq!(written(true, "Host_Writes_32MiB", 1000), Some(32_000 * MIB));
        assert_eq!(written(true, "Lifetime_Writes_GiB", 1000), Some(1000 * GIB));
        assert_eq!(written(true, "Host_Writes", 1000), None);
        assert_eq!(written(false, "Total_LBAs_Written", 1000), None);
        assert_eq!(written(false, "Total_LBAs_Written", 1 << 31), Some(1 << 40));
    }

    #[test]
    fn wear_is_taken_from_whichever_value_holds_it_or_not_at_all() {
        for (attribute, wear) in [
            ((177, "Wear_Leveling_Count", 93, 140), Some(7.0)),
            ((202, "Percent_Lifetime_Remain", 88, 12), Some(12.0)),
            ((202, "Percent_Lifetime_Used", 88, 12), Some(12.0)),
            ((231, "SSD_Life_Left", 100, 91), Some(9.0)),
            ((231, "SSD_Life_Left", 91, 0), Some(9.0)),
            ((231, "SSD_Life_Left", 9, 91), None),
            ((230, "Media_Wearout_Indicator", 2, 1 << 40), None),
        ] {
            assert_eq!(ata(true, &[attribute]).wear_percent(), wear, "{attribute:?}");
        }
        assert_eq!(ata(false, &[(177, "Wear_Leveling_Count", 100, 0)]).wear_ppm, None);
    }

    #[test]
    fn write_amplification_needs_both_of_its_counts() {
        let (host, flash) =
            ((241, "Host_Writes_32MiB", 100, 64), (249, "NAND_Writes_1GiB", 100, 5));
        assert_eq!(ata(true, &[host, flash]).write_amplification(), Some(2.5));
        assert_eq!(ata(true, &[flash]).write_amplification(), None);
        let pages =
            [(247, "Host_Program_Page_Count", 100, 100), (248, "FTL_Program_Page_Count", 100, 50)];
        assert_eq!(ata(true, &pages).write_amplification(), Some(1.5));
    }

    #[test]
    fn a_drive_that_passes_with_media_errors_is_not_good() {
        let log = json!({"media_errors": 3, "data_units_written": 2, "percentage_used": 1});
        let nvme = parse(
            &json!({"smart_status": {"passed": true}, "nvme_smart_health_information_log": log})
                .to_string(),
        )
        .unwrap();
        assert_eq!(
            (nvme.standing(), nvme.media_errors, nvme.host_bytes_written),
            (Standing::Doubtful, Some(3), Some(1_024_000))
        );
        let counts = json!({"read": {"total_uncorrected_errors": 1}, "write": {"total_uncorrected_errors": 2, "gigabytes_processed": "1.250"}});
        let sas = parse(
            &json!({"smart_status": {"passed": true}, "scsi_error_counter_log": counts})
                .to_string(),
        )
        .unwrap();
        assert_eq!(
            (sas.standing(), sas.media_errors, sas.host_bytes_written),
            (Standing::Doubtful, Some(3), Some(1_250_000_000))
        );
    }

    #[test]
    fn a_drive_that_could_not_be_read_is_unknown_and_other_text_is_an_error() {
        let health = parse(r#"{"smartctl": {"messages": [{"string": "Unknown USB bridge"}]}, "temperature": {"current": 0}}"#).unwrap();
        assert_eq!(health, Health::unknown("smartctl said `Unknown USB bridge`"));
        for text in ["", "[]", "{}", "smartctl 7.3 2022-02-28"] {
            assert!(parse(text).unwrap_err().contains("not the output of"));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_count_however_large_wraps_round_to_a_small_figure(name in prop::sample::select(HOST_WRITES), raw: u64, value: u64) {
            let health = ata(true, &[(241, name.0, 100, raw), (231, "SSD_Life_Left", value, raw)]);
            prop_assert!(health.host_bytes_written.is_none_or(|bytes| bytes / 512 >= raw));
            prop_assert!(health.wear_ppm <= Some(1_000_000));
        }
    }
}
