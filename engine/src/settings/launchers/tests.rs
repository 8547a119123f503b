//! Odd and broken environments. `tests/launchers` has the real launchers.

use super::*;

const SRUN: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 \
    SLURM_STEP_NODELIST=n[08-09] SLURMD_NODENAME=n08 SLURM_LOCALID=0";
const TORCHRUN: &str =
    "TORCHELASTIC_RUN_ID=a RANK=5 WORLD_SIZE=16 MASTER_ADDR=n08 MASTER_PORT=29500";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 \
    OMPI_COMM_WORLD_LOCAL_SIZE=1 PMIX_NAMESPACE=prterun-log-in-77@1";

/// Of `NAME=VALUE` words, the last one counts.
fn env(words: &[&str]) -> impl Fn(&str) -> Option<String> + use<> {
    let words = words.join(" ");
    move |name| {
        words.rsplit(' ').find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
    }
}

fn process(name: &str, arguments: &[&str], variables: Option<&str>) -> Ancestor {
    Ancestor {
        name: name.into(),
        arguments: arguments.iter().map(|&it| it.into()).collect(),
        variables: variables.map(|words| words.split(' ').map(Into::into).collect()),
    }
}

fn place(words: &[&str], ancestors: &[Ancestor]) -> Option<(Rank, usize)> {
    detect(&env(words), || ancestors.to_vec()).unwrap().map(|launch| (launch.rank, launch.size))
}

fn meeting(words: &[&str]) -> Result<Meeting> {
    detect(&env(words), Vec::new)?.unwrap().meeting
}

#[test]
fn with_no_ancestors_in_sight_slurm_is_taken_for_the_outermost() {
    assert_eq!(place(&[SRUN], &[]), Some((2, 4)));
    assert_eq!(place(&[SRUN, OPEN_MPI], &[]), Some((1, 3)));
    assert_eq!(place(&[SRUN, OPEN_MPI, TORCHRUN], &[]), Some((5, 16)));
}

#[test]
fn the_nearest_launcher_wins_over_inherited_variables() {
    let stepd = process("slurmstepd", &["slurmstepd: [7.0]"], None);
    assert_eq!(place(&[SRUN, TORCHRUN], std::slice::from_ref(&stepd)), Some((2, 4)));
    let agent = process("python3", &[], Some(SRUN));
    assert_eq!(place(&[SRUN, TORCHRUN], &[agent, stepd]), Some((5, 16)));
}

#[test]
fn an_allocation_with_no_step_of_the_users_is_one_process() {
    assert_eq!(place(&["SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4"], &[]), None);
    for step in ["SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=-6"] {
        assert_eq!(place(&[SRUN, step], &[]), None, "{step}");
    }
}

#[test]
fn a_script_on_a_terminal_is_a_rank_but_a_prompt_is_not() {
    let under = |arguments| {
        let ancestors = [process("bash", arguments, None), process("slurmstepd", &[], None)];
        place(&[SRUN, "SLURM_PTY_PORT=4000"], &ancestors)
    };
    assert_eq!(under(&["bash", "-l"]), None);
    assert_eq!(under(&["bash", "-l", "train.sh"]), Some((2, 4)));
}

#[test]
fn ranks_of_one_step_share_an_id_that_no_other_step_has() {
    let (job, site) = meeting(&[SRUN]).unwrap();
    assert_eq!(site, Some(Site::Node { name: "n08".into(), serves: true }));
    for other_rank in ["SLURM_LOCALID=1", "SLURMD_NODENAME=n09"] {
        let site = Some(Site::Node { name: "n08".into(), serves: false });
        assert_eq!(meeting(&[SRUN, other_rank]), Ok((job, site)));
    }
    for other in
        ["SLURM_JOB_ID=8", "SLURM_STEP_ID=1", "SLURM_RESTART_COUNT=1", "SLURM_CLUSTER_NAME=b"]
    {
        assert_ne!(meeting(&[SRUN, other]).unwrap().0, job, "{other}");
    }
}

#[test]
fn a_job_on_one_host_has_no_site_on_the_network() {
    for words in [
        [SRUN, "SLURM_STEP_NODELIST=n08"],
        [OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE=3"],
        [TORCHRUN, "LOCAL_WORLD_SIZE=16"],
        [TORCHRUN, "MASTER_ADDR=localhost"],
        [TORCHRUN, "MASTER_ADDR=[::1]"],
    ] {
        assert_eq!(meeting(&words).unwrap().1, None, "{}", words[1]);
    }
}

#[test]
fn mpiruns_host_is_read_from_its_address_or_its_namespace() {
    let mpirun = |more| match meeting(&[OPEN_MPI, more]).unwrap().1 {
        Some(Site::RankZero { mpirun: Mpirun::At(names), .. }) => names,
        site => panic!("{site:?}"),
    };
    assert_eq!(mpirun(""), ["log-in"]);
    assert_eq!(
        mpirun("OMPI_MCA_orte_hnp_uri=9.0;tcp://198.18.0.1,198.19.0.1:5000;tcp6://[fd00::1]:5001"),
        ["198.18.0.1", "198.19.0.1", "fd00::1"]
    );
}

#[test]
fn a_broken_variable_is_named_with_its_launcher() {
    for (words, hint) in [
        ([SRUN, "SLURM_PROCID=4"], "under srun: SLURM_PROCID is \"4\""),
        ([SRUN, "SLURM_STEP_NUM_TASKS=5000"], "from 1 to 4096"),
        ([SRUN, "SLURM_STEP_NODELIST=n[1-"], "a list of nodes"),
        ([SRUN, "SLURM_STEP_NODELIST="], "RINGFOLD_COORDINATOR"),
        ([TORCHRUN, "MASTER_ADDR=n08:29500"], "with no port"),
        ([TORCHRUN, "MASTER_PORT="], "under torchrun: MASTER_PORT is not set"),
        (["PMI_RANK=0", "PMI_SIZE=2"], "-genv RINGFOLD_COORDINATOR"),
    ] {
        let message = meeting(&words).unwrap_err().to_string();
        assert!(message.contains(hint), "{message}");
    }
}

#[test]
fn half_a_launchers_variables_do_not_make_many_groups_of_one() {
    for words in ["RANK=1 WORLD_SIZE=2", "WORLD_SIZE=2", "PMIX_RANK=0"] {
        let message = check_alone(&env(&[words])).unwrap_err().to_string();
        assert!(message.contains("RINGFOLD_SIZE=1"), "{message}");
    }
    for words in ["", "RANK=0 WORLD_SIZE=1", "SLURM_JOB_ID=7 WORLD_SIZE=8 MASTER_ADDR=n08"] {
        assert_eq!(check_alone(&env(&[words])), Ok(()), "{words}");
    }
}
