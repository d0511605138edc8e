//! The recorder, the EDN export and the report.

use std::fs;
use std::time::Duration;

use forebay_jepsen::check::check;
use forebay_jepsen::history::{Call, Failure, Fault, History, Outcome, Recorder, Reply};
use forebay_jepsen::{edn, report};

use crate::script::Script;

#[test]
fn a_fault_lasts_until_its_guard_drops_or_the_history_ends() {
    let recorder = Recorder::new();
    drop(recorder.fault("kill", "n1"));
    recorder.healed();
    assert!(recorder.finish().healed.is_some());
    let _open = recorder.fault("pause", "n2");
    let history = recorder.finish();
    assert!(history.faults[0].span.end <= history.faults[1].span.start);
    assert_eq!(history.faults[1].span.end, history.length);
    assert_eq!(history.healed, None);
}

#[test]
fn edn_has_a_line_for_each_event_and_retires_a_process_in_doubt() {
    let mut script = Script::new();
    script.history = History::default();
    let open = || Call::Open { producer: "p".into() };
    script.ok(open(), Reply::Opened { epoch: 1, position: None });
    let failure = Failure { message: "no \"answer\"".into(), ..Failure::default() };
    script.record(open(), Outcome::Info(failure));
    script.ok(Call::Abort { write: 7 }, Reply::Done);
    let span = Duration::from_millis(3)..Duration::from_millis(6);
    script.history.faults.push(Fault { name: "kill".into(), detail: "n1".into(), span });

    let file = tempfile::NamedTempFile::new().unwrap();
    edn::write(&script.history, file.path()).unwrap();
    let expected = r#"{:index 0, :time 1000000, :type :invoke, :process 0, :client "client", :f :open, :value {:producer "p"}}
{:index 1, :time 2000000, :type :ok, :process 0, :client "client", :f :open, :value {:producer "p"}, :result {:epoch 1, :position nil}}
{:index 2, :time 3000000, :type :info, :process :nemesis, :f :start, :value {:fault "kill", :detail "n1"}}
{:index 3, :time 4000000, :type :invoke, :process 0, :client "client", :f :open, :value {:producer "p"}}
{:index 4, :time 5000000, :type :info, :process 0, :client "client", :f :open, :value {:producer "p"}, :error {:reason nil, :message "no \"answer\""}}
{:index 5, :time 6000000, :type :info, :process :nemesis, :f :stop, :value {:fault "kill", :detail "n1"}}
{:index 6, :time 7000000, :type :invoke, :process 1, :client "client", :f :abort, :value {:write 7}}
{:index 7, :time 8000000, :type :ok, :process 1, :client "client", :f :abort, :value {:write 7}, :result nil}
"#;
    assert_eq!(fs::read_to_string(file.path()).unwrap(), expected);
}

fn page(history: &History, text: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    report::write(dir.path(), history, &check(history), text, &[text.into()]).unwrap();
    fs::read_to_string(dir.path().join(report::FILE_NAME)).unwrap()
}

#[test]
fn the_report_shows_witnesses_and_faults_with_all_text_escaped() {
    let markup = "<b>a & b</b>";
    let mut script = Script::new();
    script.append("s");
    let stale = script.end(0);
    script.history.operations[stale].client = markup.into();
    let failure = Failure { message: markup.into(), ..Failure::default() };
    script.record(Call::Abort { write: 0 }, Outcome::Fail(failure));
    let span = Duration::ZERO..Duration::from_millis(5);
    script.history.faults.push(Fault { name: markup.into(), detail: markup.into(), span });

    let page = page(&script.finish(), markup);
    assert!(page.contains("Forebay fault run: invalid") && page.contains("stale read (1)"));
    assert!(page.contains("s ends at 0 after it had reached 1"));
    assert!(page.contains("<pre>&lt;b&gt;a &amp; b&lt;/b&gt;</pre>") && !page.contains("<b>"));
    assert_eq!(page.matches("<rect").count(), 2, "the fault is shaded in both charts");
}

#[test]
fn an_empty_history_has_a_report() {
    let page = page(&History::default(), "command");
    assert!(page.contains("too little happened") && !page.contains("NaN"));
}
