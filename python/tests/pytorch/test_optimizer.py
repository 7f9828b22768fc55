import copy
import gc

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from twins import (
    assert_agree,
    batch_of,
    plain_net,
    plain_optimizer,
    remote_net,
    remote_optimizer,
    train,
    values,
)

import gradmesh
from gradmesh.torch import RemoteOptimizer, Session

pytestmark = [pytest.mark.usefixtures("session"), pytest.mark.filterwarnings("error::UserWarning")]


def assert_same_run(loop, rule="Adam", **options):
    """Runs loop(net, optimizer) on Gradmesh and in plain PyTorch."""
    net = remote_net()
    first = values(net)
    plain = plain_net(first)
    loop(net, remote_optimizer(net.parameters(), rule, **options))
    loop(plain, plain_optimizer(plain.parameters(), rule))
    assert_agree(values(net), values(plain))
    assert (values(net)["words.weight"] - first["words.weight"]).abs().max() > 1e-3


def test_gradients_leave_during_backward_and_values_arrive_in_step(session):
    net = remote_net()
    optimizer = remote_optimizer(net.named_parameters(), "SGD")
    train(net, optimizer, range(3))
    before, steps = net.out.weight.clone(), []
    net.hidden.register_full_backward_pre_hook(lambda *_: steps.append(session.client.find("out.bias").step))
    optimizer.zero_grad()
    net(batch_of(3)).backward()
    session.client.flush()
    assert [session.client.find(name).step for name in ("out.weight", "hidden.weight", "table")] == [4, 4, 4]
    assert torch.equal(net.out.weight, before)
    optimizer.step()
    assert net.out.weight.tolist() == session.client.find("out.weight").pull().tolist() != before.tolist()


def backward_again(net, optimizer, step):
    net(batch_of(100 + step)).backward()


def clip_norm(net, optimizer, step):
    nn.utils.clip_grad_norm_(net.parameters(), 0.1)


def clip_value_unseen(net, optimizer, step):
    for p in net.parameters():
        p.grad.data.clamp_(-0.01, 0.01)


def replace(net, optimizer, step):
    net.out.weight.grad = 2 * net.out.weight.grad


def drop_one(net, optimizer, step):
    net.out.weight.grad = None


def start_over(net, optimizer, step):
    optimizer.zero_grad()
    backward_again(net, optimizer, step)


def start_over_in_place(net, optimizer, step):
    net.zero_grad(set_to_none=False)
    backward_again(net, optimizer, step)


def set_rate(net, optimizer, step):
    optimizer.param_groups[0]["lr"] = 0.01 / (step + 2)


def decay_by_hand(net, optimizer, step):
    net.out.weight.data.mul_(0.9)


def read_rows(net, optimizer, step):
    net.out.bias.grad += values(net)["words.weight"].mean()


HABITS = [
    backward_again,
    clip_norm,
    clip_value_unseen,
    replace,
    drop_one,
    start_over,
    start_over_in_place,
    set_rate,
    decay_by_hand,
    read_rows,
]


def loop_with(habit, since):
    def loop(net, optimizer):
        for step in range(8):
            optimizer.zero_grad()
            net(batch_of(step)).backward()
            if step >= since:
                habit(net, optimizer, step)
            optimizer.step()

    return loop


@pytest.mark.parametrize("habit", HABITS)
def test_what_comes_between_backward_and_step_works_if_it_begins_early(habit):
    assert_same_run(loop_with(habit, since=2), "SGD")


@pytest.mark.parametrize("habit", HABITS)
def test_if_it_begins_late_it_raises_or_works_without_overlap(habit):
    net = remote_net()
    optimizer = remote_optimizer(net.parameters(), "SGD")
    with pytest.raises(gradmesh.StepError, match="overlap=False"):
        loop_with(habit, since=3)(net, optimizer)
    with pytest.raises(gradmesh.StepError, match="overlap=False"):
        optimizer.step()
    assert_same_run(loop_with(habit, since=3), "SGD", overlap=False)


def test_a_clip_that_only_later_takes_effect_works():
    def clip(net, optimizer, step):
        nn.utils.clip_grad_norm_(net.parameters(), 1e6 if step < 5 else 0.1)

    assert_same_run(loop_with(clip, since=0), "SGD")


def test_a_save_refuses_a_step_that_was_never_asked_for(session, tmp_path):
    net = remote_net()
    optimizer = remote_optimizer(net.parameters(), "SGD")
    train(net, optimizer, range(3))
    net(batch_of(0)).backward()
    with pytest.raises(gradmesh.StepError, match="saved"):
        session.save(tmp_path)


def test_a_grad_scaler_unscales_and_skips():
    def loop(net, optimizer):
        scaler = torch.amp.GradScaler("cpu")
        for step in range(8):
            optimizer.zero_grad()
            scaler.scale(net(batch_of(step)) * (float("inf") if step == 5 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()

    assert_same_run(loop, "SGD")


def test_closures():
    def loop(net, optimizer):
        for step in range(6):

            def closure(step=step):
                optimizer.zero_grad()
                (loss := net(batch_of(step))).backward()
                return loss

            with torch.no_grad():
                assert optimizer.step(closure) > 0

    assert_same_run(loop)


@pytest.mark.parametrize("clear", [{}, {"set_to_none": False}, None])
def test_unused_and_frozen_parameters_take_no_step(clear):
    def loop(net, optimizer):
        for step in range(14):
            net.hidden.requires_grad_(step not in (0, 1, 7))
            net.words.requires_grad_(step != 9)
            if clear is not None:
                optimizer.zero_grad(**clear)
            net(batch_of(step), extra=step % 3 == 2, tags=step % 4 != 1).backward()
            optimizer.step()

    assert_same_run(loop)


def test_a_parameter_may_be_frozen_when_the_optimizer_is_made(session):
    layer = nn.Linear(2, 1).requires_grad_(False)
    optimizer = RemoteOptimizer(layer.named_parameters(), gradmesh.SGD())
    assert not layer.weight.requires_grad
    for _ in range(3):
        optimizer.step()
    layer.requires_grad_()(torch.ones(2)).backward()
    session.client.flush()
    assert session.client.find("weight").step == 1


@pytest.mark.parametrize("rule", ["SGD", "Adagrad", "Adam"])
@pytest.mark.parametrize(
    "make",
    [
        lambda o: lr_scheduler.LambdaLR(o, lambda step: step % 4 / 3),  # 0 at first, and again
        lambda o: lr_scheduler.CosineAnnealingLR(o, 6),
        lambda o: lr_scheduler.OneCycleLR(o, 0.05, total_steps=12, cycle_momentum=False),
    ],
)
def test_schedulers(rule, make):
    def loop(net, optimizer):
        scheduler = make(optimizer)
        for step in range(12):
            train(net, optimizer, [step])
            scheduler.step()

    assert_same_run(loop, rule)


@pytest.mark.parametrize(("rule", "setting"), [("SGD", "momentum"), ("Adam", "betas")])
@pytest.mark.parametrize("steps", [0, 5])
def test_a_setting_that_cannot_change_raises_before_anything_leaves(session, rule, setting, steps):
    net = remote_net()
    optimizer = remote_optimizer(net.parameters(), rule)
    train(net, optimizer, range(steps))
    digest = session.client.digest()
    lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
    with pytest.raises(gradmesh.InvalidError, match=f"{setting} of parameter group 0.*cycle_momentum=False"):
        train(net, optimizer, range(1))
    assert session.client.digest() == digest


def test_groups_have_their_own_settings_and_rules_and_may_be_added():
    net = remote_net()
    plain = plain_net(values(net))

    def groups(n):
        return [
            {"params": n.hidden.parameters(), "lr": torch.tensor(0.02), "weight_decay": 0.5},
            {"params": n.out.parameters(), "betas": (0.5, 0.9), "name": "last"},
        ]

    ours = RemoteOptimizer(groups(net), gradmesh.AdamW(lr=0.01))
    theirs = torch.optim.AdamW(groups(plain), lr=0.01)
    late = torch.optim.SGD([*plain.words.parameters(), *plain.extra.parameters()], lr=0.1, momentum=0.5)
    train(net, ours, range(5))
    train(plain, theirs, range(5))
    ours.add_param_group({"params": [net.words.table, *net.extra.parameters()], "optimizer": gradmesh.SGD(0.1), "momentum": 0.5})
    assert "betas" not in ours.param_groups[2]
    train(net, ours, range(5))
    for step in range(5):
        late.zero_grad()
        train(plain, theirs, [step])
        late.step()
    assert_agree(values(net), values(plain))


def test_writes_to_parameters_reach_the_servers():
    def loop(net, optimizer):
        first = copy.deepcopy(net.hidden.state_dict())
        for step in range(8):
            train(net, optimizer, [step])
            net.out.weight.data.clamp_(-0.1, 0.1)
            if step == 5:
                net.hidden.load_state_dict(first)

    assert_same_run(loop)


def test_a_new_optimizer_takes_over_with_new_state():
    net = nn.Linear(3, 2)
    plain, x = copy.deepcopy(net), torch.randn(5, 3)
    for model, make in (net, remote_optimizer), (plain, plain_optimizer):
        optimizers = [make(model.named_parameters(), "Adam")]
        for step in range(15):
            if step == 5:
                optimizers.append(make(model.named_parameters(), "Adam"))
            model.zero_grad()
            model(x).square().sum().backward()
            optimizers[-1].step()
    assert_agree(net.state_dict(), plain.state_dict())
    del optimizers
    gc.collect()
    for _ in range(2):
        net(x).sum().backward()


@pytest.mark.parametrize(
    "first",
    [
        torch.tensor(1.5),
        torch.ones(0, 3),
        torch.arange(12.0).view(3, 4).t(),
        torch.arange(24.0).view(1, 2, 3, 4).contiguous(memory_format=torch.channels_last),
        torch.arange(4.0).view(2, 1, 1, 1, 1, 1, 1, 1, 1, 2),
        torch.arange(200_000.0) / 1e5,
        torch.arange(3.0).double() / 3,
    ],
    ids=lambda t: f"{list(t.shape)} {t.dtype}",
)
def test_any_layout(first):
    ours, theirs = nn.Parameter(first.clone()), nn.Parameter(first.clone())
    for p, optimizer in (ours, remote_optimizer([ours], "SGD")), (theirs, plain_optimizer([theirs], "SGD")):
        for _ in range(6):
            optimizer.zero_grad()
            p.sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs, check_stride=True, rtol=0, atol=1e-12 if first.dtype == torch.float64 else 1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_small_updates_of_16_bit_parameters_add_up(dtype):
    p, table = nn.Parameter(torch.ones(2, dtype=dtype)), gradmesh.torch.Embedding(1, 2, init=gradmesh.Constant(1)).to(dtype)
    optimizer = RemoteOptimizer([p, table.table], gradmesh.SGD(lr=2**-13))  # less than half of the last place
    for _ in range(64):
        optimizer.zero_grad()
        (p + table(torch.tensor(0))).sum().backward()
        optimizer.step()
        p.data[1] = 3
    assert p.tolist() == [1 - 2**-7, 3]
    assert torch.equal(table(torch.tensor(0)), torch.full([2], 1 - 2**-7, dtype=dtype))


def test_a_sparse_gradient_of_a_dense_parameter():
    ours = nn.Embedding(5, 2, sparse=True)
    theirs = copy.deepcopy(ours)
    for model, optimizer in (ours, RemoteOptimizer([ours.weight], gradmesh.SGD())), (theirs, torch.optim.SGD([theirs.weight])):
        for step in range(5):
            optimizer.zero_grad()
            model(torch.tensor([step, 1, 1])).square().sum().backward()
            optimizer.step()
    assert_agree(ours.weight, theirs.weight)


@pytest.mark.parametrize("steps", [0, 4])
def test_a_gradient_of_nan_raises_in_step_and_training_can_go_on(steps):
    net = remote_net()
    optimizer = remote_optimizer(net.parameters(), "Adam")
    train(net, optimizer, range(steps))
    before = values(net)
    optimizer.zero_grad()
    (net(batch_of(0)) * float("nan")).backward()
    with pytest.raises(gradmesh.NonFiniteError):
        optimizer.step()
    assert_agree(values(net), before)
    train(net, optimizer, range(5))
    assert all(v.isfinite().all() and not torch.equal(v, before[name]) for name, v in values(net).items())


def test_resuming_gives_the_bits_of_one_run(tmp_path, server):
    def build(session):
        net = remote_net(session)
        optimizer = remote_optimizer(net.named_parameters(), "Adam", session=session)
        return {"net": net, "optimizer": optimizer, "scheduler": lr_scheduler.ExponentialLR(optimizer, 0.8)}

    def run(job, steps):
        for step in steps:
            train(job["net"], job["optimizer"], [step])
            job["scheduler"].step()

    with Session() as session:
        job = build(session)
        run(job, range(5))
        job["net"].out.bias.data.fill_(1)
        saved = values(job["net"])
        session.save(tmp_path / "model")
        torch.save({name: thing.state_dict() for name, thing in job.items()}, tmp_path / "rest.pt")
        run(job, range(5, 10))
        digest = session.client.digest()
    rest = torch.load(tmp_path / "rest.pt", weights_only=True)

    with Session(server) as session:
        session.load(tmp_path / "model")
        job = build(session)
        assert_agree(values(job["net"]), saved)
        for name, thing in job.items():
            thing.load_state_dict(rest[name])
        run(job, range(5, 10))
        assert session.client.digest() == digest
        with pytest.raises(gradmesh.ConflictError, match="too late"):
            session.load(tmp_path / "model")

    with Session() as session:  # for prediction, with no optimizer
        session.load(tmp_path / "model")
        (net := remote_net(session)).load_state_dict(rest["net"])
        assert_agree(values(net), saved)
        with pytest.warns(UserWarning, match="the save lacks table 'table#3'"):
            remote_net(session).words(torch.tensor(0))
        with pytest.warns(UserWarning, match="the save lacks 2 parameters"):
            remote_optimizer(net.out.parameters(), "SGD", session=session)

    with Session() as session:  # having forgotten to load
        job = build(session)
        for name in "net", "optimizer":
            with pytest.raises(gradmesh.ConflictError, match=r"at step 0.*from step 5.*Session.load"):
                job[name].load_state_dict(rest[name])

    with Session(server) as session, pytest.warns(UserWarning, match="the servers hold 8 parameters already"):
        build(session)


def foreign_state():
    p = nn.Parameter(torch.ones(1))
    remote_optimizer([p], "Adam").load_state_dict(torch.optim.Adam([p]).state_dict())


def foreign_table():
    with Session() as other:
        remote_optimizer(remote_net(other).parameters(), "SGD")


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda: RemoteOptimizer(nn.Linear(1, 1).parameters(), torch.optim.Adam), TypeError, "gradmesh.Adam"),
        (lambda: RemoteOptimizer([], gradmesh.SGD()), ValueError, "empty"),
        (lambda: RemoteOptimizer([torch.ones(1)], gradmesh.SGD(schedule=gradmesh.Schedule())), ValueError, "schedulers"),
        (lambda: RemoteOptimizer([{"params": [torch.ones(1)], "momentum": -1}], gradmesh.SGD()), ValueError, "momentum"),
        (lambda: RemoteOptimizer([torch.ones(1)], gradmesh.SGD(lr=-1)), ValueError, "lr"),
        (lambda: RemoteOptimizer([torch.ones(1, dtype=torch.complex64)], gradmesh.SGD()), TypeError, "complex64"),
        (lambda: copy.deepcopy(RemoteOptimizer([torch.ones(1)], gradmesh.SGD())), TypeError, "state_dict"),
        (lambda: setattr(gradmesh.torch.connect(), "weight", -1), ValueError, "weight is -1"),
        (foreign_state, ValueError, "not from a RemoteOptimizer"),
        (foreign_table, ValueError, "another session"),
    ],
)
def test_misuse_is_named(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse()
