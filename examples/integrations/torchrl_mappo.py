"""Train one policy for both foragers with MAPPO, from TorchRL's parts and `gs.torchrl_env`."""

import argparse

import gridscope as gs
import torch
from tensordict.nn import TensorDictModule
from torchrl.modules import MLP, MaskedCategorical, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss, ValueEstimators

ID, WORLDS, STEPS, UPDATES, REPORTS = "Foraging-8x8-2p-2f-v3", 256, 50, 24, 12
EPOCHS, MINIBATCHES = 2, 8


class Network(torch.nn.Module):
    """Scales its input by the bounds of its space."""

    def __init__(self, space, outputs):
        super().__init__()
        low, high = torch.tensor(space.low), torch.tensor(space.high)
        self.middle, self.reach = (high + low) / 2, (high - low).clamp(min=1) / 4
        self.layers = MLP(len(low), outputs, num_cells=[128, 128], activation_class=torch.nn.ReLU)

    def forward(self, values):
        return self.layers((values - self.middle) / self.reach)


class Critic(Network):
    """Sees the whole state, and gives a value for each agent."""

    def forward(self, state):
        return super().forward(state).unsqueeze(-1)


def train(updates, seed):
    """Yield the env steps so far, and the team's mean return in the last update's episodes."""
    torch.manual_seed(seed)
    env = gs.torchrl_env(ID, WORLDS)
    env.set_seed(seed)
    world = env.functional
    scores = Network(world.observation_space, len(world.action_names))
    actor = ProbabilisticActor(
        TensorDictModule(scores, [("agents", "observation")], [("agents", "logits")]),
        in_keys={"logits": ("agents", "logits"), "mask": ("agents", "action_mask")},
        out_keys=[env.action_key],
        distribution_class=MaskedCategorical,
        return_log_prob=True,
        default_interaction_type="random",
    )
    values = Critic(world.global_state_space, env.n_agents)
    critic = TensorDictModule(values, ["state"], [("agents", "state_value")])

    loss = ClipPPOLoss(
        actor, critic, normalize_advantage=True, normalize_advantage_exclude_dims=(-2,)
    )
    loss.set_keys(
        reward=env.reward_key,
        action=env.action_key,
        value=("agents", "state_value"),
        done=("agents", "done"),
        terminated=("agents", "terminated"),
    )
    loss.make_value_estimator(ValueEstimators.GAE, gamma=0.95, lmbda=0.9, deactivate_vmap=True)
    optimiser = torch.optim.Adam(loss.parameters(), 2e-3)

    for update in range(1, updates + 1):
        with torch.no_grad():
            # Each world plays one whole episode, and more if it finishes early.
            played = env.rollout(STEPS, actor, break_when_any_done=False)
            loss.value_estimator(played)
        done, rewards = played["next", "done"][..., 0], played["next", "agents", "reward"]
        is_first = done.cumsum(1) - done.int() == 0
        yield update * WORLDS * STEPS, float((rewards.sum((2, 3)) * is_first).sum() / WORLDS)

        played = played.exclude("next").reshape(-1)
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(played)).chunk(MINIBATCHES):
                terms = loss(played[rows])
                optimiser.zero_grad()
                (terms["loss_objective"] + terms["loss_critic"] + terms["loss_entropy"]).backward()
                torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
                optimiser.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=UPDATES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    print("env steps  mean return")
    for number, (steps, mean) in enumerate(train(arguments.updates, arguments.seed), start=1):
        if number == 1 or number % max(1, arguments.updates // REPORTS) == 0:
            print(f"{steps:9,}  {mean:11.2f}  {'#' * round(40 * mean)}", flush=True)
    assert mean > 0.7 or arguments.updates < UPDATES, "The foragers did not learn."


if __name__ == "__main__":
    main()
