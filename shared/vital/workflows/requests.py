"""The workspace's commands, each a typed request that runs the same way on the user's machine and in the trainer.

To add one, write its class, enter it in `REQUESTS`, and give it a parser in `vital_cli/arguments.py`. To add an option,
add a field here and an argument of that name there. Each `run` imports what it needs, as PyBullet and torch are slow.
"""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, ValidationError

from vital.episodes.convert import scene_text
from vital.episodes.episode import Episode
from vital.errors import VitalError, unknown_name
from vital.store.records import Mix
from vital.store.workspace import KINDS, Kind
from vital.twin.script import Script, load_script
from vital.workflows import limits, policies, stored
from vital.workflows.request import Id, LongRequest, Request, Result, StoredTask, TaskText, within
from vital.workflows.site import Site
from vital.world.cell import is_exact
from vital.world.parts import Name
from vital.world.sent import first_mistake
from vital.world.task import task_from_text

Seed = Annotated[int, within(limits.SEED)]
Trials = Annotated[int, within(limits.TRIALS)]


class Learn(LongRequest):
    task: TaskText
    demos: Annotated[int, within(limits.DEMOS)] | None = None
    episodes: Annotated[int, within(limits.EPISODES_TO_LEARN)]
    trials: Trials
    seed: Seed
    model: limits.Model
    script: Script | None = None

    def run(self, site: Site) -> Result:
        from vital.workflows.runs import learn

        return learn(site, task_from_text(self.task), **{name: value for name, value in self if name != "task"})


class Generate(LongRequest):
    task: TaskText
    episodes: Annotated[int, within(limits.EPISODES)]
    seed: Seed
    audit: Annotated[int, within(limits.AUDITS)]

    def run(self, site: Site) -> Result:
        from vital.workflows.generate import default_demonstrations, generate, prepare

        task, workspace = task_from_text(self.task), site.workspace
        shown = site.chosen("demonstrations", lambda: default_demonstrations(workspace, task))
        recipe, lessons = prepare(workspace, task, shown, self.episodes, self.seed)
        item, manifest = generate(workspace, site.cluster, recipe, lessons, self.audit)
        return {"dataset": item} | manifest.model_dump(exclude={"chunks"})


class Train(LongRequest):
    task: StoredTask
    dataset: Id | None = None
    model: limits.Model
    seed: Seed
    epochs: Annotated[int, within(limits.EPOCHS)] | None = None
    mix: Annotated[float, Field(ge=0, le=1)] | None = None  # the cell's share
    cell: Id | None = None  # its identity

    def run(self, site: Site) -> Result:
        from vital.workflows.mix import cell_dataset

        name, task = self.task.resolve(site)
        dataset = site.chosen("dataset", lambda: stored.choose_dataset(site.workspace, name, self.dataset, task))
        if self.cell and self.mix is None and not is_exact(self.cell):
            raise VitalError("--cell chooses whose demonstrations --mix takes; add a ratio such as --mix 70:30")
        mix = Mix(dataset=cell_dataset(site, dataset, self.cell, self.seed), share=self.mix) if self.mix else None

        from vital.workflows.train import train

        item, policy = train(site.workspace, dataset, self.model, self.seed, self.epochs, mix)
        training = policy.record.training
        summary = training.model_dump(exclude={"train_loss", "validation_loss"}) | {"epochs": len(training.train_loss)}
        return {"policy": item, "model": self.model, "dataset": dataset, "cell_dataset": mix and mix.dataset} | summary


class Evaluate(LongRequest):
    task: TaskText
    policy: Id | None = None
    trials: Trials
    seed: Seed
    open_loop: bool = False
    disturb: bool = False

    def run(self, site: Site) -> Result:
        from vital.workflows import evaluate
        from vital.workflows.runs import evaluate_stored

        task = task_from_text(self.task)
        policy = site.chosen("policy", lambda: stored.choose_policy(site.workspace, task, self.policy))
        return evaluate_stored(
            site, task, policy, self.trials, evaluate.Trials(self.seed, self.open_loop, self.disturb)
        )


class Failure(Request):
    """What it takes to play a recorded failure again. The runner asks for it, having no workspace."""

    task: TaskText
    cell: Id | None = None  # its identity, if the user named a cell
    policy: Id | None = None
    episode: Id

    def open(self, site: Site) -> tuple[Episode, str]:
        """The episode, and the policy to run: by default its own, if that is still stored."""
        from vital.workflows.correct import recorded_failure

        task, workspace = task_from_text(self.task), site.workspace
        failed = recorded_failure(workspace, task, self.episode, self.cell)
        ran = failed.header.policy if failed.header.policy in workspace.ids("policies") else None
        return failed, site.chosen("policy", lambda: stored.choose_policy(workspace, task, self.policy or ran))

    def run(self, site: Site) -> Result:
        failed, policy = self.open(replace(site, choices={}))  # The trainer's site serves many requests.
        header, scene = failed.header, scene_text(failed.scene)
        return {"task": failed.task.text, "scene": scene, "policy": policy, "open_loop": header.open_loop}


class Correct(LongRequest):
    task: TaskText
    cell: Id | None = None  # its identity, if the user named a cell
    policy: Id | None = None
    episode: Id | None = None
    count: Annotated[int, within(limits.DEMOS)] = 5
    seed: Seed | None = None
    open_loop: bool = False
    script: Script | None = None

    def run(self, site: Site) -> Result:
        from vital.workflows import correct, record

        task, workspace = task_from_text(self.task), site.workspace
        script = self.script or load_script(task, None)
        seed = site.chosen("seed", lambda: record.unused_seed(workspace, task.name) if self.seed is None else self.seed)
        if self.episode:
            failed, policy = Failure(task=self.task, cell=self.cell, policy=self.policy, episode=self.episode).open(
                site
            )
            open_loop = self.open_loop or failed.header.open_loop
            with site.cluster() as ray:
                return correct.replay(workspace, ray, self.episode, failed, policy, script, seed, open_loop=open_loop)
        policy = site.chosen("policy", lambda: stored.choose_policy(workspace, task, self.policy))
        with site.cluster() as ray:
            return correct.correct(workspace, ray, task, policy, script, self.count, seed, open_loop=self.open_loop)


class Finetune(LongRequest):
    task: TaskText
    cell: Id | None = None  # its identity, if the user named a cell
    trials: Trials | None = None
    seed: Seed = 0

    def run(self, site: Site) -> Result:
        from vital.workflows.finetune import finetune

        return finetune(site, task_from_text(self.task), self.cell, self.trials, self.seed)


class List(Request):
    kind: Kind | None = None
    task: StoredTask | None = None
    origin: Id | None = None
    outcome: Id | None = None
    parent: Id | None = None

    def run(self, site: Site) -> Result:
        task = self.task.resolve(site)[0] if self.task else None
        if (self.origin, self.outcome, self.parent) == (None, None, None):
            return {kind: stored.listing(site, kind, task) for kind in ([self.kind] if self.kind else KINDS)}
        if self.kind not in (None, "episodes"):
            raise VitalError(f"--origin, --outcome and --parent choose among episodes, not {self.kind}")
        return {"episodes": stored.matching_episodes(site, task, self.origin, self.outcome, self.parent)}


class Show(Request):
    id: Id

    def run(self, site: Site) -> Result:
        return stored.details(site, site.workspace.named(self.id))


class Remove(Request):
    ids: Annotated[list[Id], Field(min_length=1)]

    def run(self, site: Site) -> Result:
        items = list(dict.fromkeys(self.ids))
        site.workspace.remove(*items)
        return {"removed": items}


class Relabel(Request):
    id: Id
    outcome: Annotated[Id, Field(min_length=1)]  # `success`, or the cause of failure

    def run(self, site: Site) -> Result:
        return stored.relabel(site, self.id, None if self.outcome == "success" else self.outcome)


class Promote(Request):
    policy: Id

    def run(self, site: Site) -> Result:
        return policies.promote(site.workspace, self.policy)


class Rollback(Request):
    task: StoredTask

    def run(self, site: Site) -> Result:
        return policies.roll_back(site.workspace, self.task.resolve(site)[0])


class GiveName(Request):
    policy: Id
    name: Name

    def run(self, site: Site) -> Result:
        return policies.give_name(site.workspace, self.policy, self.name)


REQUESTS: dict[str, type[Request]] = {
    "learn": Learn,
    "generate": Generate,
    "train": Train,
    "eval": Evaluate,
    "correct": Correct,
    "finetune": Finetune,
    "failure": Failure,
    "list": List,
    "show": Show,
    "remove": Remove,
    "relabel": Relabel,
    "promote": Promote,
    "rollback": Rollback,
    "name": GiveName,
}


def parse(command: str, arguments: str | dict[str, Any]) -> Request:
    """A request from its fields, or from their JSON."""
    if command not in REQUESTS:
        raise VitalError(unknown_name("command", command[:80], REQUESTS))
    model = REQUESTS[command]
    try:
        return model.model_validate_json(arguments) if isinstance(arguments, str) else model.model_validate(arguments)
    except ValidationError as error:
        raise VitalError(f"{command}: {first_mistake(error)}") from None


def perform(request: Request, site: Site) -> Result:
    if request.writes or site.workspace.root.is_file():
        site.workspace.require_writable()
    return request.run(site)
