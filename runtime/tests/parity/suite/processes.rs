use super::process::{Command, Stdio};
use super::{fs, io, thread};
use crate::kind;
use crate::support::pattern;
use io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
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

    fn a_bare_name_is_found_on_the_childs_own_path() {
        let folder = tempfile::tempdir()?;
        let top = folder.path().canonicalize()?;
        let script = r#"echo "${0##*/} ${0%/*} $1 $A""#;
        for (name, start, mode) in [
            ("denied", "#!/bin/sh\n", 0o644),
            ("broken", "#!/no/such/interpreter\n", 0o755),
            ("good", "#!/bin/sh\n", 0o755),
            ("other", "#!/bin/sh\n", 0o755),
            ("plain", "", 0o755),
        ] {
            let tool = top.join(name).join("tool");
            fs::create_dir(top.join(name)).and(fs::write(&tool, format!("{start}{script}\n")))?;
            fs::set_permissions(tool, fs::Permissions::from_mode(mode))?;
        }
        let mut command = Command::new("tool");
        command.current_dir(&top).arg("argument").env("A", "value");
        let mut along = |path: &str| {
            let output = command.env("PATH", path).output().map_err(|error| error.raw_os_error().unwrap())?;
            Ok(String::from_utf8(output.stdout).unwrap())
        };
        let ran = |folder: &str| Ok(format!("tool {folder} argument value\n"));
        assert_eq!(along("missing:denied:broken:good/tool:good:other"), ran("good"));
        assert_eq!(along(&format!("{}/other:good", top.display())), ran(&format!("{}/other", top.display())));
        assert_eq!(
            along("plain:good"),
            if cfg!(target_env = "gnu") { ran("plain") } else { Err(libc::ENOEXEC) }
        );
        assert_eq!(along("denied:missing"), Err(libc::EACCES));
        assert_eq!(along("broken:missing"), Err(libc::ENOENT));
        assert_eq!(along("missing:good/tool"), Err(libc::ENOTDIR));
        assert!(command.current_dir(top.join("good")).env("PATH", "missing::").output()?.status.success());
        assert_eq!(
            kind(command.current_dir(top.join("missing")).env("PATH", "/bin").spawn()),
            io::ErrorKind::NotFound
        );
    }

    fn settings_reach_a_child_that_has_no_path_each_time() {
        let (reader, writer) = io::pipe()?;
        let script =
            r#"read -r _ _ _ _ group _ </proc/$$/stat; echo "$0 $A $HOME $((group - $$))"; echo err >&2"#;
        let mut command = Command::new("sh");
        command.args(["-c", script]).env_clear().process_group(0).stdout(writer);
        assert_eq!(command.env("A", "1").output()?.stderr, b"err\n");
        assert!(command.arg0("named").stderr(Stdio::null()).status()?.success());
        assert_eq!(kind(command.arg("a\0b").spawn()), io::ErrorKind::InvalidInput);
        drop(command);
        assert_eq!(io::read_to_string(reader)?, "sh 1  0\nnamed 1  0\n");
        assert_eq!(kind(Command::new("").env_clear().spawn()), io::ErrorKind::NotFound);
    }

    fn a_command_from_std_keeps_its_streams() {
        let mut original = std::process::Command::new("/bin/sh");
        original
            .args(["-c", "echo out; echo err >&2", "\n    stderr: Some(\nNull\n    )"])
            .stdout(Stdio::null());
        #[allow(clippy::useless_conversion, reason = "it is one for greenroom")]
        let output = Command::from(original).output()?;
        assert_eq!((&*output.stdout, &*output.stderr), (&b""[..], &b"err\n"[..]));
    }
);
