"""The localizer: decides, frame by frame, whether to track, search, coast or refuse."""

import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from ...engines.arrays import Floats
from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack
from . import report, stages
from .acquisition import Acquirer, SearchRequest, SearchResult
from .camera import Camera
from .dynamics import Step
from .explanation import Explanation, explain
from .filter import Filter
from .frame import Frame, flat, is_usable
from .freeze import FreezeWatch, repeats
from .gnss import GnssMonitor
from .hint import Hint
from .integrity import DECISIVE_PROOF, OVERRULING_PROOF, SHARED_ERROR_CELLS, Match
from .odometry import Odometry
from .pose import POSITION, TILT
from .readings import guess_ground_m, without_nonsense
from .records import Datum, Estimate, Observation, Place, Prior, Reason, Source, Status
from .settings import LocalizerSettings
from .tracking import follow, relief_over
from .verification import Lead, Verdict
from .view import too_low_to_match

_LONGEST_GAP_S = 10.0  # frames further apart than this have nothing to do with each other
_SEARCH_INTERVAL_S = 0.19
_COASTING_SEARCH_INTERVAL_S = 0.95  # an unbroken track finds the map again by itself
_STEPS_KEPT = 300  # how late, in frames, a search may finish
_FIX_SIGMA_PER_HEIGHT = 0.025  # a degree and a half of tilt: from high up, no fix can be better
_AGREEMENT_SIGMAS = 4.0
_PARKED_BELOW_M = 2.0
_NUMERICAL_FAULTS = (np.linalg.LinAlgError, cv2.error, ArithmeticError)

_log = logging.getLogger(__name__)


class Localizer:
    """Call `search` from any one thread, and everything else from one other."""

    def __init__(
        self,
        pack: MapPack,
        camera: Camera,
        models: ModelFolder,
        settings: LocalizerSettings | None = None,
        prior: Prior | None = None,
        threads: int = 1,
    ) -> None:
        models = pack.require_models(models)
        self.pack, self._camera, self._prior = pack, camera, prior
        self._settings = settings or LocalizerSettings()
        self._matcher = models.matcher(threads)
        self._acquirer = Acquirer(models, self._settings.proposer, threads)
        self._serial = 0
        self.reset()

    def reset(self) -> None:
        """Forget everything that the frames so far have taught."""
        self._gnss = GnssMonitor(self._settings.max_gnss_offset_m)
        self._relocations = 0
        self._hint = Hint(self.pack.frame, self._prior)
        self._time_s: float | None = None
        self._frame: Frame | None = None
        self._restart()

    def _restart(self) -> None:
        self._track = Filter(self._settings, has_terrain=self.pack.terrain is not None)
        self._odometry, self._freeze = Odometry(), FreezeWatch()
        self._overruled = False  # whether a search has just ruled the track out
        self._steps: deque[Step] = deque(maxlen=_STEPS_KEPT)
        self._leads: list[Lead] = []
        self._placed = False  # whether the track has a position
        self._searchable = False
        self._match: Match | None = None  # the latest fix
        self._source: Source | None = None
        self._reason: Reason | None = Reason.SEARCHING
        self._search_reason = Reason.SEARCHING
        self._failures, self._unsearched_s, self._dt_s = 0, math.inf, 0.0

    def process(self, observation: Observation) -> Estimate:
        """Track, and search on the spot when that is called for. Deterministic."""
        observation = self._take(observation)
        if request := self.search_request():
            self.adopt(self.search(request))
        return self._estimate(observation)

    def track(self, observation: Observation) -> Estimate:
        """Like `process`, but leaves searching to the caller, and so takes a steady time."""
        observation = self._take(observation)
        return self._estimate(observation)

    def locate(self, observation: Observation) -> Estimate:
        """Forget everything, and search as thoroughly as a picture with no successor deserves."""
        self.reset()
        observation = self._take(observation)
        if request := self.search_request():
            self.adopt(self.search(replace(request, thorough=True)))
        return self._estimate(observation)

    def explain_later(self) -> Callable[[], Explanation | None]:
        """Costs nothing now. Call the result while the localizer is idle, however much later.

        It gives None for a frame that could not be levelled.
        """
        if self._frame is None or not self._searchable:
            return lambda: None
        fix = self._match if self._reason is None else None
        pose = fix.registration.pose if fix else self._track.pose
        relief = relief_over(self.pack, self._track.ground_m) if self._placed else flat
        seen = self._frame, pose, self.pack, self._matcher, relief
        return partial(explain, *seen, self._acquirer, self._placed, fixed=fix is not None)

    def move_to(self, pack: MapPack) -> None:
        """Go on over another map, made with the same models and likewise with or without terrain.

        The track carries over, but has to prove itself there afresh.
        """
        position_m, north_rad = np.zeros(2), 0.0
        if self._placed:
            was_m = self._track.mean[POSITION] + self._gnss.offset_m
            position_m = np.array(pack.frame.to_grid(*self.pack.frame.to_geodetic(*was_m)))
            north_rad = math.radians(pack.frame.convergence_deg(*position_m))
            old, new = self.pack.terrain, pack.terrain
            # Two elevation models may give one piece of ground different levels.
            same_ground = self.pack.covers(*was_m) and pack.covers(*position_m)
            if old and new and (same_ground or not self._track.anchored):
                step_m = float(new.heights_m(*position_m) - old.heights_m(*was_m))
                self._track.name_ground(self._track.ground_m + step_m)
        # Each map has its own error, and the track took on the last one's with its fixes.
        apart_m = math.hypot(self.pack.accuracy_m, pack.accuracy_m) if self._match else 0.0
        self._track.change_grid(position_m, north_rad, apart_m)
        self._gnss.forget_offset()
        self.pack, self._match, self._leads = pack, None, []
        self._steps.clear()  # which disowns any search of the last map
        self._unsearched_s = math.inf
        self._hint = Hint(pack.frame, self._hint.prior)

    def search_request(self) -> SearchRequest | None:
        """A search of the latest frame, if one is due. Ask only when there is none under way."""
        if self._frame is None or not self._searchable:
            return None
        fixed, holding = self._reason is None, self._holds()
        interval_s = _COASTING_SEARCH_INTERVAL_S if holding else _SEARCH_INTERVAL_S
        if self._unsearched_s < (self._settings.cross_check_s if fixed else interval_s):
            return None
        self._unsearched_s = 0.0
        return SearchRequest(
            self._serial,
            self._frame,
            self.pack,
            self._track.copy(),
            tuple(replace(lead, track=lead.track.copy()) for lead in self._leads),
            within=None if fixed else self._hint.circle,
            attempt=None if holding else self._failures,
            tracked=self._match if fixed else None,
        )

    def search(self, request: SearchRequest) -> SearchResult:
        try:
            return self._acquirer.search(request)
        except _NUMERICAL_FAULTS:
            _log.exception("A search failed")
            return SearchResult(request.serial, Verdict())
        finally:
            stages.begin("")

    def adopt(self, result: SearchResult) -> None:
        """Take in a search's result, carried over the frames that came while it ran."""
        late = self._serial - result.serial
        if late >= len(self._steps):
            return
        verdict = result.verdict
        leads = [verdict.proved] if verdict.proved else list(verdict.leads)
        for lead in leads:
            for step in list(self._steps)[len(self._steps) - late :]:
                lead.track.advance(step)
        proved = verdict.proved
        if proved is None:
            if self._reason is not None:
                self._leads, self._search_reason = leads, verdict.reason or Reason.NO_MATCH
                self._failures = 0 if self._holds() else self._failures + 1
        elif self._placed and not self._agrees(proved):
            self._leads = leads
            if proved.proof >= (OVERRULING_PROOF if self._track.unbroken else DECISIVE_PROOF):
                # The two cannot both be right. Claim neither until another frame tells.
                self._placed = self._track.anchored = False
                self._reason, self._overruled = Reason.OFF_TRACK, True
        elif self._reason is not None:
            self._relocations += self._overruled and not self._agrees(proved)
            self._overruled = False
            self._track, self._match, self._placed = proved.track, proved.match, True
            self._note_fix(proved.source)

    def _take(self, observation: Observation) -> Observation:
        stages.begin("prepare")
        observation = without_nonsense(observation, self.pack)
        try:
            self._step(observation)
        except _NUMERICAL_FAULTS:
            # The state may be half updated. Finding the place again is quicker than a restart.
            _log.exception("A frame could not be tracked")
            self._restart()
            self._reason = Reason.BAD_FRAME
        return observation

    def _step(self, observation: Observation) -> None:
        dt_s = self._tick(observation.time_s)
        self._update_hint(observation, dt_s)
        self._guess_ground(observation)
        reason = self._take_frame(observation)
        frame = self._frame if reason is None else None
        if frame is None:
            self._odometry.forget()
        stages.begin("odometry")
        motion = self._odometry.update(frame, dt_s, self._track.mean[TILT]) if frame else None
        if self._freeze.is_frozen(motion, self._track.speed_m_s, self._track.height_m, dt_s):
            motion, reason = None, Reason.FROZEN_FRAME
        stages.begin("filter")
        step = Step(dt_s, observation.attitude, observation.height, motion)
        self._steps.append(step)
        for track in (self._track, *(lead.track for lead in self._leads)):
            track.advance(step)
        if self._track.datum is None:
            reason = reason or Reason.NO_HEIGHT
        if self._placed and report.largest_sigma(self._covariance()) > self._fix_limit_m():
            self._placed = self._track.anchored = False

        self._searchable = reason is None
        if frame is not None and reason is None:
            reason = self._place(frame)
        low = self._track.datum is not None and self._track.height_m < _PARKED_BELOW_M
        if observation.gnss is not None and (low or reason is Reason.TOO_LOW):
            self._launch_from(observation.gnss)
        self._reason = reason
        if reason is None:
            self._note_fix(Source.TRACK)

    def _tick(self, time_s: float | None) -> float:
        dt_s = math.nan if time_s is None or self._time_s is None else time_s - self._time_s
        self._time_s, self._serial = time_s, self._serial + 1
        if not 0 < dt_s <= _LONGEST_GAP_S:
            self._restart()
            return 0.0
        self._dt_s = dt_s
        self._unsearched_s += dt_s
        return dt_s

    def _take_frame(self, observation: Observation) -> Reason | None:
        if observation.image is None or not is_usable(observation.image, self._camera):
            return Reason.BAD_FRAME
        if observation.attitude is None:
            return Reason.NO_ATTITUDE
        before, frame = self._frame, Frame(observation.image, self._camera, observation.attitude)
        self._frame = frame
        if not frame.has_texture():
            return Reason.NO_TEXTURE
        if before and self._dt_s and repeats(before.grey, frame.grey):
            return Reason.FROZEN_FRAME
        return None

    def _place(self, frame: Frame) -> Reason | None:
        if self._placed:
            # A cross-check weighs the track's own fix against the others, so it needs it in full.
            weigh = self._unsearched_s >= self._settings.cross_check_s
            match, reason = follow(self._track, frame, self.pack, self._matcher, weigh)
            if reason is None:
                self._match = match
        else:
            too_low = too_low_to_match(frame, self._track.pose, self.pack)
            reason = Reason.TOO_LOW if too_low else Reason.SEARCHING
        surely_low = reason is Reason.TOO_LOW and not self._track.ground_is_unknown
        self._searchable = not (surely_low or reason is Reason.TOO_OBLIQUE)
        return reason

    def _launch_from(self, gnss: Place) -> None:
        """Too low for the map, the last healthy GNSS fix is the start that odometry carries on."""
        if not self._track.oriented or self._track.anchored or self._gnss.agreement.alarm:
            return
        position_m = np.array(self.pack.frame.to_grid(gnss.lat_deg, gnss.lon_deg))
        self._track.put_at(position_m - self._gnss.offset_m, gnss.sigma_m)
        if (terrain := self.pack.terrain) is not None:
            self._track.name_ground(float(terrain.heights_m(*position_m)))
        self._track.north_rad = math.radians(self.pack.frame.convergence_deg(*position_m))
        self._placed = True

    def _note_fix(self, source: Source) -> None:
        self._source, self._reason = source, None
        self._leads, self._failures, self._search_reason = [], 0, Reason.SEARCHING

    def _update_hint(self, observation: Observation, dt_s: float) -> None:
        if self._placed:
            east_m, north_m = self._track.mean[POSITION]
            self._hint.circle = (east_m, north_m, _AGREEMENT_SIGMAS * self._settings.max_sigma_m)
        elif (gnss := observation.gnss) is not None:
            self._hint.take(Prior(gnss.lat_deg, gnss.lon_deg, _AGREEMENT_SIGMAS * gnss.sigma_m))
        else:
            self._hint.age(dt_s)

    def _guess_ground(self, observation: Observation) -> None:
        terrain, height = self.pack.terrain, observation.height
        if self._placed or terrain is None or height is None or height.datum is not Datum.SEA_LEVEL:
            return
        if observation.gnss is None and self._reason is Reason.TOO_LOW:
            self._failures += 1  # perhaps only by the last guess
        attempt = self._failures if observation.gnss is None else 0
        self._track.assume_ground(
            guess_ground_m(terrain, height.metres, self._hint.circle, attempt)
        )

    def _holds(self) -> bool:
        """Whether the track's heading and height are good enough for wilder guesses to wait."""
        return self._placed and self._track.unbroken and not self._track.ground_is_unknown

    def _agrees(self, lead: Lead) -> bool:
        gap_m = lead.track.mean[POSITION] - self._track.mean[POSITION]
        spread = self._covariance() + lead.track.covariance[POSITION, POSITION]
        return bool(gap_m @ np.linalg.solve(spread, gap_m) < _AGREEMENT_SIGMAS**2)

    def _covariance(self) -> Floats:
        """Of the position, with the errors that no number of fixes averages away."""
        shared_m = SHARED_ERROR_CELLS * self._match.registration.cell_m if self._match else 0.0
        floor_m2 = shared_m**2 + self.pack.accuracy_m**2 + self._gnss.offset_variance_m2
        doubt_m = self._track.tilt_doubt_m
        floor = floor_m2 * np.eye(2) + doubt_m[:, None] * doubt_m
        return np.asarray(self._track.covariance[POSITION, POSITION] + floor)

    def _fix_limit_m(self) -> float:
        return max(self._settings.max_sigma_m, _FIX_SIGMA_PER_HEIGHT * self._track.height_m)

    def _estimate(self, observation: Observation) -> Estimate:
        stages.begin("filter")
        track, covariance, attitude = self._track, self._covariance(), observation.attitude
        reason = self._search_reason if self._reason is Reason.SEARCHING else self._reason
        limit_m = self._fix_limit_m() if reason is None else self._settings.max_sigma_m
        claimed = self._placed and report.largest_sigma(covariance) <= limit_m
        gap_m = None
        if claimed and (gnss := observation.gnss) is not None:
            gap_m = self.pack.frame.to_grid(gnss.lat_deg, gnss.lon_deg) - track.mean[POSITION]
        own_sigma_m = report.largest_sigma(track.covariance[POSITION, POSITION])
        self._gnss.update(self._dt_s, gap_m, own_sigma_m, is_fix=reason is None)

        estimate = Estimate(
            observation.time_s,
            Status.NONE,
            velocity=report.velocity_of(track),
            reason=reason or Reason.UNCERTAIN,
            heading_deg=report.heading_of(track),
            above_ground_m=None if track.datum is None else track.height_m,
            lean_deg=report.lean_of(track, attitude) if self._placed and attitude else None,
            calibration=report.calibration_of(track),
            gnss=self._gnss.agreement,
            relocations=self._relocations,
        )
        if claimed:
            position_m = track.mean[POSITION] + self._gnss.offset_m
            estimate = replace(
                estimate,
                status=Status.FIX if reason is None else Status.COASTING,
                place=report.place_of(position_m, covariance, self.pack),
                covariance_en_m2=report.to_true_north(covariance, track),
                source=self._source if reason is None else Source.TRACK,
                reason=reason,
            )
        stages.begin("")
        return estimate
