"""Makes peft refuse an adapter for quantised experts.

peft finds the weights of experts by their parameters' names, which quantised ones no longer have. It would
then leave out that part of the adapter, and the model would give wrong answers.
"""

import functools
from typing import Any, NoReturn


def refuse_adapter(weight: str) -> NoReturn:
    raise NotImplementedError(
        f"the adapter changes {weight}, but quantised experts take no adapter; keep them dense with "
        'skip=["*.experts"], or name only other layers in target_modules, such as ["q_proj", "v_proj"]'
    )


@functools.cache
def guard_quantized_experts(kind: type) -> None:
    """`kind` is their class. peft has no hook for this, so its search for parameters is wrapped."""
    try:
        from peft.tuners.tuners_utils import BaseTuner

        inject = BaseTuner._inject_parameters
    except Exception:  # Such a peft adapts no experts, and must not keep a model from loading.
        return

    @functools.wraps(inject)
    def guarded(tuner: Any, peft_config: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        targets = tuple(f".{each}" for each in peft_config.target_parameters)
        for name, module in model.named_modules():
            for weight in vars(module)["_stored"] if isinstance(module, kind) else ():
                if f".{name}.{weight}".endswith(targets):
                    refuse_adapter(f"{name}.{weight}")
        return inject(tuner, peft_config, model, *arguments, **keywords)

    BaseTuner._inject_parameters = guarded
