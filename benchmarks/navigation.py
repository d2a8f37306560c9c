"""Every navigation figure beside its target. Exits 1 if one is missed."""

from . import patches, peers, real_flights, simulated_flights, wrong_ground
from .command import parser_for, workshop_for
from .report import show

SECTIONS = {
    "arroio": real_flights.arroio,
    "ariel": real_flights.ariel,
    "surveyed": real_flights.surveyed,
    "cross-date": simulated_flights.cross_date,
    "mounts": simulated_flights.tilted_mounts,
    "relief": simulated_flights.relief,
    "gaps": simulated_flights.gaps,
    "patches": patches.patches,
    "other-flights": wrong_ground.other_flights,
    "lost-beside": wrong_ground.lost_beside_the_map,
    "lost-generated": wrong_ground.lost_in_generated_ground,
    "tracking-into": wrong_ground.tracking_into_other_ground,
    "tracking-generated": wrong_ground.tracking_into_generated_ground,
    "peers": peers.peers,
}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    options = parser.parse_args()
    shop = workshop_for(options)
    show(figure for name in options.only for figure in SECTIONS[name](shop))


if __name__ == "__main__":
    main()
