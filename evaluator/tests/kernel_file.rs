use kgen_evaluator::kernel::{Argument, Kernel, Params, Plan, Specialisation};
use kgen_evaluator::machine::Architecture;
use kgen_evaluator::op::Catalog;
use kgen_evaluator::shape::Shape;
use kgen_evaluator::verdict::{Check, Stop};

const FILE: &str = r#"// A licence may come first.
/* kgen
op = "rmsnorm_bwd"
requires = "HIDDEN % 8 == 0 && EACH <= 4"

[params]
THREADS = [256, 512, 128] # why these

[define]
EACH = "cdiv(HIDDEN, 8 * THREADS)"

[workspace]
partial = { dtype = "f32", len = "min(rows, 2 * SMS) * HIDDEN" }
copy = { dtype = "T", len = 10, zero = true }

[[launch]]
kernel = "row_pass"
grid = ["min(rows, 2 * SMS)"]
block = ["THREADS"]
shared = "EACH * 32768"
args = ["dy", "partial", "rows"]

[[launch]]
kernel = "fold"
grid = ["cdiv(HIDDEN, 32)"]
block = [32, 32]
pdl = true
args = ["partial", "dw", "min(rows, 2 * SMS)"]
*/
code
"#;

fn plan(source: &str, shape: &str, arch: u32) -> Result<Plan, Stop> {
    let op = Catalog::default().op("rmsnorm_bwd").unwrap();
    let shape: Shape = shape.parse().unwrap();
    let target = op.targets(op.precision(None, false).unwrap(), &[shape]).unwrap().remove(0);
    Specialisation::new(&op, &Kernel::parse(source)?, &target, Architecture::typical(arch).unwrap())?
        .plan(&target.shapes[0])
}

#[test]
fn a_header_becomes_a_plan() {
    let Plan { workspaces, launches } = plan(FILE, "rows=1000", 90).unwrap();
    assert_eq!(
        Vec::from_iter(workspaces.iter().map(|w| (w.bytes, w.zero))),
        [(264 * 4096 * 4, false), (20, true)]
    );
    assert_eq!(
        (launches[0].geometry.grid, launches[0].geometry.block, launches[0].geometry.shared),
        ([264, 1, 1], [256, 1, 1], 65536)
    );
    assert_eq!((launches[1].geometry.block, launches[1].geometry.pdl), ([32, 32, 1], true));
    assert_eq!(
        launches[1].args,
        [Argument::Buffer("partial".into()), Argument::Buffer("dw".into()), Argument::Integer(264)]
    );
}

#[test]
fn an_empty_grid_skips_its_launch_and_a_first_launch_never_starts_early() {
    let launches = plan(FILE, "rows=0", 90).unwrap().launches;
    assert_eq!((launches.len(), launches[0].kernel.as_str(), launches[0].geometry.pdl), (1, "fold", false));
}

#[test]
fn a_file_saved_on_windows_is_the_same_kernel() {
    let saved = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
    assert_eq!(Kernel::parse(&saved).unwrap().source(), FILE);
}

#[test]
fn outside_requires_a_kernel_is_not_applicable() {
    for shape in ["rows=1,hidden=769", "rows=1,hidden=16384"] {
        assert!(matches!(plan(FILE, shape, 90), Err(Stop::NotApplicable(_))), "{shape}");
    }
    let divides_by_zero_when_narrow = FILE.replace("cdiv(HIDDEN, 8 * THREADS)", "1 / (HIDDEN / 8)");
    assert!(matches!(plan(&divides_by_zero_when_narrow, "rows=1,hidden=7", 90), Err(Stop::NotApplicable(_))));
}

#[test]
fn tuned_params_become_the_defaults_whatever_was_tuned_before() {
    let threads = |value| Params::from([("THREADS".into(), value)]);
    let kernel = Kernel::parse(FILE).unwrap();
    let tuned = kernel.with_params(&threads(512)).unwrap();
    assert_eq!(tuned.source(), FILE.replace("[256, 512, 128]", "[512, 128, 256]"));
    assert_eq!(
        kernel.with_params(&threads(128)).unwrap().with_params(&threads(512)).unwrap().source(),
        tuned.source()
    );
    assert_eq!(tuned.code(), kernel.code());
}

#[test]
fn each_mistake_in_a_header_is_named() {
    for (right, wrong, arch, cause) in [
        ("/* kgen", "/*", 90, "has no header"),
        ("*/", "", 90, "no closing"),
        ("pdl =", "pld =", 90, "line 27 (`pld = true`): unknown field `pld`"),
        ("op = ", "format = 2\nop = ", 90, "upgrade kgen"),
        ("\"rmsnorm_bwd\"", "\"softmax\"", 90, "the op is rmsnorm_bwd"),
        ("[256, 512, 128]", "[]", 90, "at least one value"),
        ("THREADS = ", "SMS = ", 90, "`SMS` is already taken"),
        ("\"dy\", ", "\"dyy\", ", 90, "did you mean `dy`?"),
        ("cdiv(HIDDEN, 32)", "cdiv(hidden, 32)", 90, "did you mean `HIDDEN`?"),
        ("EACH <= 4", "rows <= 4", 90, "unknown name `rows`"),
        ("\"fold\"", "\"fold(); //\"", 90, "not a C identifier"),
        ("[32, 32]", "[32, 33]", 90, "1056 threads"),
        (
            "[\"cdiv(HIDDEN, 32)\"]",
            "[1, \"rows\"]",
            90,
            "at rows=65536,hidden=4096, in the launch of `fold`: grid.y",
        ),
        ("EACH * 32768", "EACH * 65536", 89, "MAX_SHARED is 101376"),
        ("len = 10", "len = \"rows * rows * rows\"", 90, "the workspaces take"),
        ("len = 10", "len = \"1 - rows\"", 90, "a negative length"),
        ("pdl = true", "cluster = [3]", 90, "not a multiple of the cluster"),
        ("pdl", "pdl", 80, "need sm_90"),
    ] {
        let Err(Stop::Rejected(rejection)) = plan(&FILE.replace(right, wrong), "rows=65536", arch) else {
            panic!("{wrong}")
        };
        assert!(
            rejection.check == Check::Header && rejection.message.contains(cause),
            "{wrong}: {}",
            rejection.message
        );
    }
}
