//! The estimates in a plan's text. Presto's JSON form has only rows.

use std::sync::LazyLock;

use regex::Regex;

/// The largest of any step in the plan.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub rows: f64,
    pub bytes: f64,
    pub cpu: f64,
    /// False if some table's size is not known, so that these are only a floor.
    pub is_complete: bool,
}

static SCAN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(TableScan|Scan[A-Za-z]+)\[").expect("it is valid"));
static FIGURES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"rows: ([^ ]+) \(([^)]*)\), cpu: ([^,]+)").expect("it is valid"));

impl Estimate {
    pub fn of_plan(plan: &str) -> Self {
        let lines = plan.lines().map(|line| line.trim_start_matches(|letter: char| !letter.is_alphabetic()));
        let mut estimate = Self { is_complete: true, ..Self::default() };
        let mut follows_scan = false;
        for line in lines.filter(|line| !line.starts_with("Layout:")) {
            let mut has_rows = false;
            for figures in FIGURES.captures_iter(line.strip_prefix("Estimates:").unwrap_or_default()) {
                let [rows, bytes, cpu] = figures.extract().1.map(amount);
                has_rows |= rows.is_some();
                for (most, figure) in
                    [(&mut estimate.rows, rows), (&mut estimate.bytes, bytes), (&mut estimate.cpu, cpu)]
                {
                    *most = most.max(figure.unwrap_or(0.0));
                }
            }
            estimate.is_complete &= has_rows || !follows_scan;
            follows_scan = SCAN.is_match(line);
        }
        estimate.is_complete &= !follows_scan;
        estimate
    }
}

/// Such as `15000`, `1,350,000.00`, `1.52MB` or `1.26G`. The units are powers of 1024.
fn amount(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power =
        ["", "k", "M", "G", "T", "P"].iter().position(|known| *known == unit.trim_end_matches('B'))?;
    Some(number.replace(',', "").parse::<f64>().ok()? * 1024_f64.powi(power as i32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_engines_plans_are_read_and_a_table_of_unknown_size_is_noticed() {
        let presto = "- Output[PlanNodeId 8][_col0] => [count:bigint]
            - ScanFilter[PlanNodeId 0][table = TableHandle {connectorId='tpch'}] => []
                Estimates: {source: CostBasedSourceInfo, rows: 1500 (1.50kB), cpu: 1350.00, memory: 0.00}/{source: CostBasedSourceInfo, rows: 14 (?), cpu: 2700.00, memory: 0.00}";
        assert_eq!(
            Estimate::of_plan(presto),
            Estimate { rows: 1500.0, bytes: 1536.0, cpu: 2700.0, is_complete: true }
        );
        let trino = "Output[columnNames = [_col0]]
            │   Estimates: {rows: 1 (9B), cpu: 2k, memory: 0B, network: 0B}
            └─ TableScan[table = tpch:sf100:orders]
                   Layout: []
                   Estimates: {rows: ? (0B), cpu: ?, memory: 0B, network: 0B}";
        assert_eq!(
            Estimate::of_plan(trino),
            Estimate { rows: 1.0, bytes: 9.0, cpu: 2048.0, is_complete: false }
        );
        assert!(Estimate::of_plan(&trino.replace("rows: ?", "rows: 5")).is_complete);
        assert!(
            !Estimate::of_plan(
                "- TableScan[t] => []\n- Values[]\nEstimates: {rows: 1 (1B), cpu: 0, memory: 0}"
            )
            .is_complete
        );
    }
}
