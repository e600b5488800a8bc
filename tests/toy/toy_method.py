"""A small method that learns, with all that the loop must get right: a codebook, a critic, draws and two stages."""

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

from xct.method import MethodSpec, Settings, flag
from xct.model import Evaluation
from xct.settings.training import Schedule, TrainingSpec, TrainSettings
from xct.training import Task, Trainer, adaptive_weight

COMMON = {"steps": 6, "batch": 8, "learning_rate": 0.01, "epsilon": 1e-4, "validate_every": 2, "warmup": 2}
FAULTS = {}  # what the last rank does to a value, by its name and the step


def fault(name, step, value):
    return FAULTS[name, step.number](value) if (name, step.number) in FAULTS and step.rank == step.world - 1 else value


def nan_gradient(loss):
    return loss + (loss - loss.detach()).abs().sqrt()


# Each of the ways in which a step can go wrong, one of them before Adam has any state.
NANS = {
    ("data", 0): lambda real: real * torch.nan,
    ("coder", 2): nan_gradient,
    ("critic", 4): nan_gradient,
}


class ToySettings(TrainSettings):
    width: int = 5
    shape: tuple[int, ...] = (1, 16)
    coder: Schedule = Schedule(**COMMON, clip=0.05, weight_decay=0.1, average=0.5, average_every=2)
    guesser: Schedule = Schedule(**COMMON, final_rate=0.1)


class Coder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv1d(1, width, 3, padding=1), nn.GroupNorm(1, width), nn.SiLU())
        self.last = nn.Conv1d(width, 1, 3, padding=1)
        self.seldom = nn.Conv1d(width, width, 1)
        self.register_buffer("centre", torch.zeros(width, 1))


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.judge = nn.utils.parametrizations.spectral_norm(nn.Conv1d(1, 2, 3))
        self.register_buffer("chance", torch.tensor(0.3))

    def forward(self, signals):
        return self.judge(signals).tanh()


class Coding(Task):
    held_out, validation_batch = 7, 2

    def __init__(self, signals, width):
        self.signals, self.network, self.critic = signals, Coder(width), Critic()

    def loss(self, step):
        self.real = self.signals[step.cases(len(self.signals) - self.held_out) + self.held_out]
        self.real = fault("data", step, self.real)
        features = self.network.encoder(self.real + 0.1 * step.randn(1, 16))
        self.network.centre.lerp_(step.gather(features).float().mean((0, 2))[:, None], 0.1)
        features = features - self.network.centre
        features = features + self.network.seldom(features) if step.number % 3 == 1 else features
        self.made = made = self.network.last(features)
        main, fooling = F.mse_loss(made, self.real), -self.critic(made).mean()
        pulls = [torch.autograd.grad(loss, made, retain_graph=True)[0] for loss in (main, fooling)]
        weight = adaptive_weight(step, self.network.last, features, *pulls) / 10
        step.log(weight=weight)
        return fault("coder", step, main + weight * fooling)

    def critic_loss(self, step):
        flipped = step.rand(1, 1) < self.critic.chance
        real, made = (self.critic(torch.where(flipped, x.flip(-1), x)) for x in (self.real, self.made.detach()))
        self.critic.chance += 0.01 * step.mean(real.float().mean())
        step.log(chance=self.critic.chance)
        return fault("critic", step, F.relu(1 - real).mean() + F.relu(1 + made).mean())

    def validate(self, network, cases):
        real = self.signals[list(cases)]
        made = network.last(network.encoder(real + 0.1 * torch.randn_like(real)) - network.centre)
        return {"loss": F.mse_loss(made, real), "seen": F.one_hot(torch.tensor(cases), 7).float().mean(0)}

    def summarise(self, means):
        return {"loss": float(means["loss"]), "seen": float((means["seen"] * 7).prod())}

    def picture(self, network):
        return Image.new("L", (4, 4))


class Guessing(Task):
    def __init__(self, signals, coder):
        with torch.no_grad():
            self.signals, self.codes = signals[:, 0], coder.encoder(signals).mean(2)
        self.network = nn.Sequential(nn.Linear(16, 9), nn.Tanh(), nn.Linear(9, self.codes.shape[1]))

    def loss(self, step):
        cases = step.cases(len(self.signals))
        signals = fault("guesser", step, self.signals[cases])
        return F.mse_loss(self.network(signals * (step.rand(16) > 0.2)), self.codes[cases])


class ToyTrainer(Trainer):
    def __init__(self, data, settings, progress):
        super().__init__(data, settings, progress)
        self.signals = torch.randn(27, 1, 16, generator=torch.Generator().manual_seed(len(data or ""))).cumsum(2) / 3
        self.config, self.fingerprint, self.limits = {"shape": (1, 16)}, str(data), ["It is a toy."]

    def task(self, stage, model):
        if stage == "coder":
            return Coding(self.signals, self.settings.width)
        coder = Coder(self.settings.width)
        coder.load_state_dict(model.load("coder"))
        return Guessing(self.signals, coder)


class EvalSettings(Settings):
    scale: float = flag(1, "Of the size.")


def tensors(folder):
    """All in a model's weights and checkpoints."""
    paths = sorted([*folder.glob("*.safetensors"), *folder.glob("checkpoints/*.safetensors")])
    return {(str(path.relative_to(folder)), key): value for path in paths for key, value in load_file(path).items()}


def evaluate(model, data, settings, progress):
    size = settings.scale * float(model.load("coder")["last.weight"].norm())
    return Evaluation({"toy": {"size": size, "[b]": 2}, "mean": {"size": 0}}, [f"On {data}."], Image.new("L", (4, 4)))


TRAINING = TrainingSpec(
    ToySettings, {"coder": (), "guesser": ("coder",)}, "toy_method:ToyTrainer", "toy_method:evaluate", EvalSettings
)
METHOD = MethodSpec("A toy.", Settings, "", training=TRAINING)
