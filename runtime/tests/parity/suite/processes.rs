use super::process::{Command, Stdio};
use super::{fs, io, thread};
use crate::kind;
use crate::support::pattern;
use io::Write;
use std::os::unix::fs::MetadataExt;
#[allow(unused_imports, reason = "greenroom's methods are inherent")]
use std::os::unix::process::CommandExt;
use std::os::unix::process::ExitStatusExt;

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

cases!(
    fn output_collects_both_streams_whichever_fills_first() {
        let output = shell(
            "head -c 300000 /dev/zero >&2; head -c 200000 /dev/zero; head -c 100000 /dev/zero >&2; exit 3",
        )
        .output()?;
        assert_eq!(
            (output.stdout.len(), output.stderr.len(), output.status.code()),
            (200_000, 400_000, Some(3))
        );
    }

    fn the_defaults_of_output_do_not_stick_or_override() {
        let mut command = shell("test $(readlink /proc/self/fd/0) = /dev/null && echo out && echo err >&2");
        let output = command.stdout(Stdio::null()).output()?;
        assert_eq!((&*output.stdout, &*output.stderr), (&b""[..], &b"err\n"[..]));

        let mut command = Command::new("true");
        command.output()?;
        let mut child = command.spawn()?;
        assert!(child.stdin.is_none() && child.stdout.is_none() && child.stderr.is_none());
        assert!(child.wait()?.success());
    }

    fn children_form_a_pipeline() {
        let mut first = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let second =
            Command::new("cat").stdin(first.stdout.take().unwrap()).stdout(Stdio::piped()).spawn()?;
        let mut input = first.stdin.take().unwrap();
        thread::spawn(move || input.write_all(&pattern(1 << 20)));
        let output = second.wait_with_output()?;
        assert!(output.stdout == pattern(1 << 20) && output.status.success() && first.wait()?.success());
    }

    fn a_child_shares_a_pipe_that_we_have_used() {
        let (reader, mut writer) = io::pipe()?;
        let mut child =
            shell("head -c 300000 /dev/zero").stdout(writer.try_clone()?).stdin(Stdio::null()).spawn()?;
        let ours = thread::spawn(move || writer.write_all(&[0; 100_000]));
        assert_eq!(io::read_to_string(reader)?.len(), 400_000);
        assert!(child.wait()?.success());
        ours.join().unwrap()?;
    }

    fn waiting_closes_the_input_and_can_be_repeated() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn()?;
        assert_eq!(child.try_wait()?, None);
        let status = child.wait()?;
        assert!(status.success());
        assert_eq!((child.wait()?, child.try_wait()?), (status, Some(status)));
        child.kill()?;
    }

    fn a_killed_child_reports_the_signal() {
        let mut child = Command::new("sleep").arg("100").spawn()?;
        child.kill()?;
        assert_eq!(child.wait()?.signal(), Some(libc::SIGKILL));
    }

    fn settings_reach_the_child() {
        let folder = tempfile::tempdir()?;
        let (path, owner) = (folder.path().canonicalize()?, fs::metadata(&folder)?);
        let mut command =
            shell(r#"read -r _ _ _ _ group _ </proc/$$/stat; echo "$0 $A $B $C $((group - $$))"; pwd"#);
        command.arg0("named").env("C", "3").env_clear().envs([("A", "1"), ("B", "2")]).env_remove("B");
        command.current_dir(&path).process_group(0).uid(owner.uid()).gid(owner.gid());
        assert!(command.stdout(fs::File::create(path.join("out"))?).status()?.success());
        assert_eq!(fs::read_to_string(path.join("out"))?, format!("named 1   0\n{}\n", path.display()));
        assert_eq!((command.get_program(), command.get_current_dir()), ("/bin/sh".as_ref(), Some(&*path)));
        assert_eq!((command.get_args().len(), command.get_envs().count()), (2, 1));
    }

    fn a_program_that_cannot_start_is_an_error() {
        assert_eq!(kind(Command::new("/no/such/program").output()), io::ErrorKind::NotFound);
        assert_eq!(kind(Command::new("/dev/null").status()), io::ErrorKind::PermissionDenied);
        assert_eq!(kind(Command::new("true").arg("a\0b").spawn()), io::ErrorKind::InvalidInput);
    }
);
