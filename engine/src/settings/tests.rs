#[path = "../../../tests/src/settings.rs"]
#[allow(unreachable_pub)]
mod table;

use super::*;

fn load(overrides: &[(&str, &str)], env: &[(&str, &str)]) -> Result<Settings> {
    let overrides: Vec<_> =
        overrides.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    Settings::load_from(&overrides, |name| Some(env.iter().find(|(set, _)| *set == name)?.1.into()))
}

#[test]
fn durations_are_read_with_and_without_a_unit() {
    for (text, millis) in
        [("500ms", 500), ("10s", 10_000), ("10", 10_000), (" 1.5 m ", 90_000), ("0", 0)]
    {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
    for text in ["", "s", "-1", "10x", "inf", "NaN", "1e400", "99999999999h", "1,5s"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn code_overrides_the_environment_even_where_that_is_wrong() {
    let env = [("RINGFOLD_TIMEOUT", "soon"), ("RINGFOLD_LIVENESS", "3s"), ("RINGFOLD_RANK", "")];
    let settings = load(&[("timeout", "2s")], &env).unwrap();
    assert_eq!(
        (settings.timeout.as_secs(), settings.liveness.as_secs(), settings.rank),
        (2, 3, None)
    );
}

#[test]
fn every_setting_takes_a_good_value_and_refuses_a_bad_one_with_the_accepted_forms() {
    for (name, _) in every_setting() {
        let case = table::cases().find(|case| case.name == *name);
        let case = case.unwrap_or_else(|| panic!("tests/settings.txt needs a row for {name}"));
        let both_ways =
            |text| [load(&[(name, text)], &[]), load(&[], &[(case.variable.as_str(), text)])];
        both_ways(case.good).into_iter().for_each(|settings| _ = settings.unwrap());
        let Some((bad, forms)) = case.bad else { continue };
        for (outcome, called) in both_ways(bad).into_iter().zip([*name, &case.variable]) {
            let (message, start) =
                (outcome.unwrap_err().to_string(), format!("{called} is {bad:?}"));
            assert!(message.contains(&start) && message.contains(forms), "{message}");
        }
    }
}

#[test]
fn a_mistyped_name_in_code_is_refused_with_the_nearest() {
    for name in ["timeuot", "RINGFOLD_TIMEOUT"] {
        let message = load(&[(name, "1")], &[]).unwrap_err().to_string();
        assert!(message.contains("the nearest is \"timeout\""), "{message}");
    }
}

#[test]
fn rank_and_size_come_together_or_not_at_all() {
    assert_eq!(load(&[], &[]).unwrap().place(), Ok((0, 1)));
    assert_eq!(load(&[("rank", "2"), ("size", "3")], &[]).unwrap().place(), Ok((2, 3)));
    assert!(load(&[("rank", "3"), ("size", "3")], &[]).unwrap().place().is_err());
    assert!(load(&[("size", "3")], &[]).unwrap().place().is_err());
}

#[test]
fn our_settings_win_over_another_launchers() {
    let mut env = vec![("RANK", "1"), ("WORLD_SIZE", "4"), ("MASTER_ADDR", "n1")];
    assert_eq!(load(&[], &env).unwrap().place(), Ok((1, 4)));
    assert_eq!(load(&[("size", "1")], &env).unwrap().place(), Ok((0, 1)));

    let part = load(&[("rank", "0"), ("size", "2")], &env).unwrap();
    assert_eq!(part.place(), Ok((0, 2)));
    assert!(part.meeting(2).unwrap_err().to_string().contains("needs RINGFOLD_COORDINATOR"));

    env[0].1 = "one";
    assert!(load(&[], &env).is_err());
    assert_eq!(load(&[("rank", "2"), ("size", "3")], &env).unwrap().place(), Ok((2, 3)));
}

#[test]
fn a_secret_wins_over_a_file_and_code_over_both() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}from a file\r\n").unwrap();
    let path = file.path().to_str().unwrap();
    let env = [("RINGFOLD_SECRET_FILE", path), ("RINGFOLD_SECRET", "from a variable")];
    for (overrides, env, wanted) in [
        (&[][..], &env[..1], "from a file"),
        (&[], &env, "from a variable"),
        (&[("secret_file", path)], &env, "from a file"),
        (&[("secret", "from code")], &env, "from code"),
    ] {
        let settings = load(overrides, env).unwrap();
        assert_eq!(settings.secret().unwrap().reveal(), wanted);
        assert!(!format!("{settings:?}").contains("from "));
    }
}

#[test]
fn a_password_file_in_code_wins_over_a_password_in_the_environment() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "from a file\n").unwrap();
    let env = [("RINGFOLD_ETCD_USER", "me"), ("RINGFOLD_ETCD_PASSWORD", "from a variable")];
    let settings = load(&[("etcd_password_file", file.path().to_str().unwrap())], &env).unwrap();
    assert_eq!(settings.etcd.login().unwrap().unwrap().1.reveal(), "from a file");
}

#[test]
fn words_are_read_in_any_case_and_with_space_around_them() {
    for name in ["transport", "allreduce_algorithm", "tuning"] {
        load(&[(name, " Auto ")], &[]).unwrap();
    }
    assert_eq!(load(&[("log", " INFO ")], &[]).unwrap().log, Some(LevelFilter::INFO));
    assert!(load(&[("log", "1")], &[]).is_err());
}

#[test]
fn a_useless_secret_file_is_refused_and_not_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = load(&[("secret_file", file.path().to_str().unwrap())], &[]).unwrap();
    for (bytes, hint) in
        [(&b" \n"[..], "empty"), (b"hush\xff", "base64"), (&b"hush".repeat(2000), "longer than")]
    {
        std::fs::write(&file, bytes).unwrap();
        let message = settings.secret().unwrap_err().to_string();
        assert!(message.contains(hint) && !message.contains("hush"), "{message}");
    }
    drop(file);
    assert!(settings.secret().unwrap_err().to_string().contains("RINGFOLD_SECRET_FILE"));
}

#[test]
fn the_manual_lists_every_setting() {
    let page =
        |name| std::fs::read_to_string(format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR")));
    let manual: String =
        ["settings", "network", "rdma", "etcd"].into_iter().flat_map(page).collect();
    for (name, _) in every_setting() {
        assert!(manual.contains(&format!("`RINGFOLD_{}`", name.to_uppercase())), "{name}");
    }
}
